namespace Punchthrough;

/// <summary>A snapshot of a member of a session. Its texts come from that player, so escape them for display.</summary>
public sealed class Member
{
    internal unsafe Member(punch_member native)
    {
        Id = native.id;
        Score = native.score;
        IsReady = native.ready != 0;
        IsLoaded = native.loaded != 0;
        IsAway = native.away != 0;
        IsHeadless = native.headless != 0;
        Key = Utf8.Decode(native.key);
        Name = Utf8.Decode(native.name);
        Team = Utf8.Decode(native.team);
        Subject = Utf8.Decode(native.subject);
    }

    /// <summary>The member ID, which is never 0 and never reused.</summary>
    public uint Id { get; }

    /// <summary>The fitness to host.</summary>
    public long Score { get; }

    /// <summary>Whether it is ready for a round.</summary>
    public bool IsReady { get; }

    /// <summary>Whether it has loaded the round.</summary>
    public bool IsLoaded { get; }

    /// <summary>Whether it is disconnected, with its slot held.</summary>
    public bool IsAway { get; }

    /// <summary>Whether it is a host that takes no slot.</summary>
    public bool IsHeadless { get; }

    /// <summary>Its public key.</summary>
    public string Key { get; }

    /// <summary>Its name.</summary>
    public string Name { get; }

    /// <summary>Its team, or an empty string.</summary>
    public string Team { get; }

    /// <summary>The verified subject of its token, or an empty string.</summary>
    public string Subject { get; }
}
