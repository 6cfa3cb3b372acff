namespace Punchthrough;

/// <summary>A snapshot of a session's settings and state.</summary>
public sealed class SessionInfo
{
    internal unsafe SessionInfo(punch_info native)
    {
        Me = native.me;
        Host = native.host;
        Owner = native.owner;
        MaxPlayers = (int)native.max_players;
        Epoch = (long)native.epoch;
        Phase = (SessionPhase)native.phase;
        Round = (int)native.round;
        IsPublic = native.is_public != 0;
        HasPassword = native.has_password != 0;
        TeamsLocked = native.teams_locked != 0;
        LateJoins = native.late_joins != 0;
        Code = Utf8.Decode(native.code);
        Name = Utf8.Decode(native.name);
    }

    /// <summary>This player's member ID.</summary>
    public uint Me { get; }

    /// <summary>The host's member ID.</summary>
    public uint Host { get; }

    /// <summary>The ID of the member that may kick, ban and set the password. A migration does not change it.</summary>
    public uint Owner { get; }

    /// <summary>The number of slots.</summary>
    public int MaxPlayers { get; }

    /// <summary>Increases with each new host.</summary>
    public long Epoch { get; }

    /// <summary>The phase.</summary>
    public SessionPhase Phase { get; }

    /// <summary>The number of the latest round, from 1.</summary>
    public int Round { get; }

    /// <summary>Whether searches list the session.</summary>
    public bool IsPublic { get; }

    /// <summary>Whether joining requires a password.</summary>
    public bool HasPassword { get; }

    /// <summary>Whether only the host and the owner can change teams.</summary>
    public bool TeamsLocked { get; }

    /// <summary>Whether players can join during a round.</summary>
    public bool LateJoins { get; }

    /// <summary>The code that players join with.</summary>
    public string Code { get; }

    /// <summary>The session's name.</summary>
    public string Name { get; }
}
