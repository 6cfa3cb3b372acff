namespace Punchthrough;

/// <summary>A failure that libpunch reported. The message states the cause.</summary>
public sealed class PunchException : Exception
{
    internal PunchException(ErrorCode code, string message) : base(message) => Code = code;

    /// <summary>The cause. It is <see cref="ErrorCode.Handle"/> for an object that was closed or has ended.</summary>
    public ErrorCode Code { get; }
}
