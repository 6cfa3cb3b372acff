namespace Punchthrough;

/// <summary>Converts the results of native calls. Use it on the calling thread, before any other call.</summary>
internal static unsafe class Results
{
    public static int Check(int result) => result >= 0 ? result : throw CreateException(result);

    public static TimeSpan CheckMicroseconds(long result) =>
        result >= 0 ? Durations.FromMicroseconds(result) : throw CreateException((int)result);

    /// <summary>Returns false for NotFound, and throws for any other error.</summary>
    public static bool CheckFound(int result) => result != (int)ErrorCode.NotFound && Check(result) >= 0;

    /// <summary>Throws for the caller's errors, and returns those that depend on the network.</summary>
    public static ErrorCode CheckSend(int result) =>
        (ErrorCode)result is ErrorCode.Handle or ErrorCode.Invalid or ErrorCode.TooLarge ? throw CreateException(result) : (ErrorCode)result;

    /// <summary>Calls <paramref name="getItem"/> with indexes from 0 until it returns null.</summary>
    public static List<T> ReadList<T>(Func<uint, T?> getItem) where T : class
    {
        var items = new List<T>();
        while (getItem((uint)items.Count) is { } item)
        {
            items.Add(item);
        }
        return items;
    }

    private static PunchException CreateException(int result) => new((ErrorCode)result, Utf8.Decode(punch_last_error()));
}
