namespace Punchthrough;

/// <summary>A source of events on an <see cref="Endpoint"/> or a <see cref="Client"/>.</summary>
public abstract class Operation : Handle
{
    private readonly EventType readyEventType;

    /// <summary>Its result is null on success. Unlike a fault, a result that nobody awaits is not reported as unobserved.</summary>
    private readonly TaskCompletionSource<PunchException?> outcome = new(TaskCreationOptions.RunContinuationsAsynchronously);

    private protected Operation(Poller owner, uint id, EventType readyEventType) : base(id)
    {
        Owner = owner;
        this.readyEventType = readyEventType;
    }

    /// <summary>Any object that the game associates with this one, such as its player.</summary>
    public object? Tag { get; set; }

    internal Poller Owner { get; }

    /// <summary>Runs <paramref name="start"/> and waits for the operation's ready event. Cancellation closes the operation.</summary>
    internal static async Task<T> StartAsync<T>(Func<T> start, CancellationToken cancellationToken) where T : Operation
    {
        cancellationToken.ThrowIfCancellationRequested();
        var operation = start();
        using var registration = cancellationToken.Register(() =>
        {
            if (operation.outcome.TrySetCanceled(cancellationToken))
            {
                operation.Close();
            }
        });
        var failure = await operation.outcome.Task.ConfigureAwait(false);
        return failure == null ? operation : throw failure;
    }

    /// <summary>Applies an event other than a message, before the game receives it.</summary>
    internal virtual void ApplyEvent(in PunchEvent polled)
    {
        if (polled.Type == readyEventType)
        {
            outcome.TrySetResult(null);
        }
        else if (polled.Type == EventType.Ended)
        {
            outcome.TrySetResult(new PunchException(polled.Error, polled.GetText()));
            MarkClosed();
        }
    }

    internal override void MarkClosed()
    {
        base.MarkClosed();
        Owner.Operations.Remove(this);
        outcome.TrySetCanceled();
    }
}
