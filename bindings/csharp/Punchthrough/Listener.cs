namespace Punchthrough;

/// <summary>Accepts players, each with an <see cref="EventType.Connected"/>. Connections outlive it unless they are tunnelled.</summary>
public sealed unsafe class Listener : Operation
{
    internal Listener(Poller owner, uint id, EventType readyEventType) : base(owner, id, readyEventType)
    {
    }

    /// <summary>The code that players join with, or null before <see cref="EventType.Hosting"/>.</summary>
    public string? Code { get; private set; }

    /// <summary>A dedicated server's address, or null before <see cref="EventType.Listening"/>.</summary>
    public string? Address { get; private set; }

    /// <summary>Tunnels up to 64 <paramref name="ports"/> of each protocol. Call it before the first poll after the listener's start.</summary>
    public void ShareTunnelPorts(params TunnelPort[] ports)
    {
        fixed (punch_tunnel_port* first = Array.ConvertAll(ports, port => port.ToNative()))
        {
            Results.Check(punch_tunnel_share(Id, first, (uint)ports.Length));
        }
    }

    /// <summary>Adds or removes a tunnel's ban of a <paramref name="key"/> and, if given, a token's <paramref name="subject"/>.</summary>
    public void SetTunnelBan(string key, string? subject, bool isBanned) =>
        Results.Check(punch_tunnel_set_ban(Id, Utf8.Encode(key), Utf8.Encode(subject), isBanned ? 1 : 0));

    /// <summary>Checks that a program listens on one of the tunnel's ports.</summary>
    /// <exception cref="PunchException"><see cref="ErrorCode.NotFound"/> if none does. The message names any other address at which one listens.</exception>
    public void CheckTunnelGame() => Results.Check(punch_tunnel_check_game(Id));

    internal override void ApplyEvent(in PunchEvent polled)
    {
        if (polled.Type == EventType.Hosting)
        {
            Code = polled.GetText();
        }
        else if (polled.Type == EventType.Listening)
        {
            Address = polled.GetText();
        }
        base.ApplyEvent(polled);
    }
}
