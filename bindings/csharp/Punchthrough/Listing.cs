namespace Punchthrough;

/// <summary>A public session or a named listener.</summary>
public sealed class Listing
{
    internal unsafe Listing(punch_listing native)
    {
        Phase = (SessionPhase)native.phase;
        Created = DateTimeOffset.FromUnixTimeSeconds(native.created);
        PlayerCount = (int)native.players;
        MaxPlayers = (int)native.max_players;
        HasPassword = native.has_password != 0;
        IsJoinable = native.joinable != 0;
        Code = Utf8.Decode(native.code);
        Name = Utf8.Decode(native.name);
        IsListener = native.is_listener != 0;
        Ping = native.ping_ms == 0 ? null : TimeSpan.FromMilliseconds(native.ping_ms);
    }

    /// <summary>The phase.</summary>
    public SessionPhase Phase { get; }

    /// <summary>The time of creation.</summary>
    public DateTimeOffset Created { get; }

    /// <summary>The number of players.</summary>
    public int PlayerCount { get; }

    /// <summary>The number of slots.</summary>
    public int MaxPlayers { get; }

    /// <summary>Whether joining requires a password.</summary>
    public bool HasPassword { get; }

    /// <summary>Whether a player can join now.</summary>
    public bool IsJoinable { get; }

    /// <summary>The code to join with.</summary>
    public string Code { get; }

    /// <summary>The name.</summary>
    public string Name { get; }

    /// <summary>Whether the code is for <see cref="Endpoint.Join"/>, and not for <see cref="Client.Join"/>.</summary>
    public bool IsListener { get; }

    /// <summary>The estimated round-trip time to the host, or null if it is unknown.</summary>
    public TimeSpan? Ping { get; }
}
