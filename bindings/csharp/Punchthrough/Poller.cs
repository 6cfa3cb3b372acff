namespace Punchthrough;

/// <summary>
/// One player's key and socket, and the events of everything started on it. Any thread may call any method, but
/// only one thread at a time may poll. Tasks complete during a poll, so keep polling while you await one.
/// </summary>
public abstract unsafe class Poller : Handle
{
    private protected Poller(uint id) : base(id)
    {
        Events = new EventReader(this);
        Punch.Register(this);
    }

    private protected delegate int OpenFunction(byte[]? serverUrl, punch_config* config, uint* id);

    internal OperationTable Operations { get; } = new();

    internal EventReader Events { get; }

    /// <summary>Enumerates this frame's events, without blocking or allocating. A closed object has none.</summary>
    public EventEnumerator Poll() => new(Events, isBatched: false);

    /// <summary>
    /// Like <see cref="Poll"/>, but fetches up to 256 messages in each native call. A host must finish the
    /// enumeration before <see cref="Session.PublishState"/>.
    /// </summary>
    public EventEnumerator PollInBatches() => new(Events, isBatched: true);

    /// <summary>Replaces <see cref="Config.Token"/> with a newer <paramref name="token"/> for the same player.</summary>
    public void SetToken(string token) => Results.Check(punch_set_token(Id, Utf8.Encode(token)));

    internal override void MarkClosed()
    {
        base.MarkClosed();
        Operations.MarkAllClosed();
        Punch.Unregister(this);
    }

    private protected static uint Open(string serverUrl, Config? config, OpenFunction open)
    {
        using var strings = new PinnedStrings();
        var native = (config ?? new()).ToNative(strings);
        uint id;
        Results.Check(open(Utf8.Encode(serverUrl), &native, &id));
        return id;
    }
}
