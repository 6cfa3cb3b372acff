namespace Punchthrough;

internal static class Durations
{
    public static TimeSpan FromMicroseconds(long microseconds) => new(microseconds * (TimeSpan.TicksPerMillisecond / 1000));

    /// <summary>Rounds up, because libpunch treats 0 as the default.</summary>
    public static uint ToMilliseconds(TimeSpan duration, string name) =>
        duration.TotalMilliseconds is >= 0 and <= uint.MaxValue
            ? (uint)Math.Ceiling(duration.TotalMilliseconds)
            : throw new ArgumentOutOfRangeException(name, duration, $"{name} must be from 0 to {uint.MaxValue} ms.");
}
