namespace Punchthrough;

/// <summary>Fetches the native events of <paramref name="poller"/> into reused buffers. The polling thread owns it.</summary>
internal sealed unsafe class EventReader(Poller poller)
{
    private const int BatchSize = 256;

    private readonly punch_event[] events = new punch_event[BatchSize];
    private readonly byte[] buffer = new byte[Limits.MaxEvent];

    /// <summary>The address of <see cref="buffer"/> during the latest fetch. The collector may have moved it since.</summary>
    private byte* bufferAddress;
    private int fetchedCount, nextIndex;
    private Operation? latestSource;

    /// <summary>Counts the calls of <see cref="TryRead"/>, each of which invalidates the previous event's data.</summary>
    public long Generation { get; private set; }

    /// <summary>Returns whether an event of <paramref name="source"/> has been fetched and not yet read.</summary>
    public bool HasUnreadEvent(Operation source)
    {
        for (var index = nextIndex; index < fetchedCount; index++)
        {
            if (events[index].source == source.Id)
            {
                return true;
            }
        }
        return false;
    }

    public ReadOnlySpan<byte> GetData(long generation, int offset, int length) => generation == Generation
        ? new ReadOnlySpan<byte>(buffer, offset, length)
        : throw new InvalidOperationException("An event's data is valid only until the next event is polled. Copy it with Data.ToArray().");

    public bool TryRead(bool isBatched, out PunchEvent polled)
    {
        Generation++;
        while (nextIndex < fetchedCount || FetchEvents(isBatched))
        {
            ref var native = ref events[nextIndex++];
            // An event has no source if the game has closed it since the fetch.
            if (FindSource(native) is { } source)
            {
                polled = new PunchEvent(native, source, FindOther(native), (int)((byte*)native.data - bufferAddress));
                if (polled.Type != EventType.Message)
                {
                    source.ApplyEvent(polled);
                }
                return true;
            }
        }
        polled = default;
        return false;
    }

    private bool FetchEvents(bool isBatched)
    {
        int result;
        fixed (punch_event* first = events)
        fixed (byte* data = buffer)
        {
            first->size = (uint)sizeof(punch_event);
            bufferAddress = data;
            result = isBatched
                ? punch_poll_many(poller.Id, first, BatchSize, data, Limits.MaxEvent)
                : punch_poll(poller.Id, first, data, Limits.MaxEvent);
        }
        fetchedCount = result == (int)ErrorCode.Handle ? 0 : Results.Check(result);
        nextIndex = 0;
        return fetchedCount > 0;
    }

    private Operation? FindSource(in punch_event native)
    {
        if (latestSource is not { IsOpen: true } || latestSource.Id != native.source)
        {
            latestSource = (EventType)native.type switch
            {
                EventType.Connected when native.other != 0 => poller.Operations.Add(new Connection(poller, native.source)),
                EventType.Knock => poller.Operations.Add(new Knock(poller, native.source)),
                _ => poller.Operations.Find(native.source),
            };
        }
        return latestSource;
    }

    private Operation? FindOther(in punch_event native) => native.other == 0 ? null
        : (EventType)native.type == EventType.PartyMoved ? poller.Operations.Add(new Session(poller, native.other))
        : poller.Operations.Find(native.other);
}
