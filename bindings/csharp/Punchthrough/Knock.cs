namespace Punchthrough;

/// <summary>A request to join, with <see cref="Config.ScreenJoiners"/>. Admit it, or refuse it with <see cref="Handle.Close"/>.</summary>
public sealed class Knock : Operation
{
    internal Knock(Poller owner, uint id) : base(owner, id, EventType.Knock)
    {
    }

    /// <summary>Admits the player, and closes this object.</summary>
    public void Admit()
    {
        Results.Check(punch_admit(Id));
        MarkClosed();
    }
}
