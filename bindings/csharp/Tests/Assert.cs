namespace Punchthrough.Tests;

internal static class Assert
{
    public static void Equal<T>(T expected, T actual)
    {
        if (!EqualityComparer<T>.Default.Equals(expected, actual))
        {
            throw new InvalidDataException($"got {actual}; expected {expected}");
        }
    }

    public static void SequenceEqual<T>(IEnumerable<T> expected, IEnumerable<T> actual) => Equal(string.Join("|", expected), string.Join("|", actual));

    public static T Throws<T>(Action action) where T : Exception
    {
        try
        {
            action();
        }
        catch (T exception)
        {
            return exception;
        }
        throw new InvalidDataException($"no exception; expected {typeof(T).Name}");
    }

    public static void FailsWith(ErrorCode expected, Action action) => Equal(expected, Throws<PunchException>(action).Code);
}
