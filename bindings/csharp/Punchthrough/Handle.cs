namespace Punchthrough;

/// <summary>An object of libpunch. It is open until it is closed, or until its <see cref="EventType.Ended"/> is polled.</summary>
public abstract class Handle : IDisposable
{
    private volatile bool isClosed;

    private protected Handle(uint id) => Id = id;

    /// <summary>Whether the object can still be used.</summary>
    public bool IsOpen => !isClosed;

    /// <summary>The <c>punch_handle</c>.</summary>
    internal uint Id { get; }

    /// <summary>
    /// Closes the object, which then has no more events. Reliable messages are still delivered, and a host hands
    /// over. The peer of a connection or a knock receives <paramref name="reason"/>. Further calls do nothing.
    /// </summary>
    public void Close(string? reason = null)
    {
        // The only possible error is that the handle is already stale.
        _ = punch_close(Id, Utf8.Encode(reason));
        MarkClosed();
    }

    /// <summary>Calls <see cref="Close"/> with no reason.</summary>
    public void Dispose()
    {
        Close();
        GC.SuppressFinalize(this);
    }

    /// <summary>Records that the native handle is stale. It may be called repeatedly.</summary>
    internal virtual void MarkClosed() => isClosed = true;
}
