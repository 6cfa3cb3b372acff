namespace Punchthrough;

/// <summary>One frame's events, for <c>foreach</c>. After a <c>break</c>, the next poll continues with the rest.</summary>
public struct EventEnumerator
{
    private readonly EventReader reader;
    private readonly bool isBatched;
    private PunchEvent current;

    internal EventEnumerator(EventReader reader, bool isBatched)
    {
        this.reader = reader;
        this.isBatched = isBatched;
    }

    /// <summary>The latest event.</summary>
    public readonly PunchEvent Current => current;

    /// <summary>Returns this enumerator.</summary>
    public readonly EventEnumerator GetEnumerator() => this;

    /// <summary>Takes the next event, or returns false at the end of the frame.</summary>
    public bool MoveNext() => reader.TryRead(isBatched, out current);
}
