namespace Punchthrough;

/// <summary>The player of a host's tunnelled connection.</summary>
public sealed class TunnelPlayer
{
    internal unsafe TunnelPlayer(punch_tunnel_player native)
    {
        Number = (int)native.number;
        Name = Utf8.Decode(native.name);
        Address = Utf8.Decode(native.address);
    }

    /// <summary>Counts the listener's connections from 1.</summary>
    public int Number { get; }

    /// <summary>A printable name that is neither unique nor verified.</summary>
    public string Name { get; }

    /// <summary>The player's address as the game sees it. It is empty on systems that have only 127.0.0.1.</summary>
    public string Address { get; }
}
