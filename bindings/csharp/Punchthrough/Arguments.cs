namespace Punchthrough;

internal static class Arguments
{
    public static uint ToUnsigned(int value, string name) =>
        value >= 0 ? (uint)value : throw new ArgumentOutOfRangeException(name, value, $"{name} must not be negative.");
}
