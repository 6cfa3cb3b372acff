using System.Buffers;
using System.Linq;
using System.Runtime.InteropServices;
using System.Text;

namespace Punchthrough;

/// <summary>Converts between strings and libpunch's NUL-terminated UTF-8.</summary>
internal static unsafe class Utf8
{
    /// <summary>A native call that fills a buffer with text and returns its length.</summary>
    public delegate int TextGetter(byte* buffer, uint capacity);

    public static byte[]? Encode(string? text)
    {
        if (text == null)
        {
            return null;
        }
        var bytes = new byte[GetSize(text)];
        Write(text, bytes);
        return bytes;
    }

    /// <summary>Returns the size of <paramref name="text"/> with its terminator.</summary>
    public static int GetSize(string text) => text.Contains('\0')
        ? throw new ArgumentException($"The text has a NUL character at index {text.IndexOf('\0')}, which would truncate it.")
        : Encoding.UTF8.GetByteCount(text) + 1;

    public static void Write(string text, Span<byte> destination) => destination[Encoding.UTF8.GetBytes(text.AsSpan(), destination)] = 0;

    public static string Decode(byte* text) => Marshal.PtrToStringUTF8((IntPtr)text);

    /// <summary>Returns the text of <paramref name="getText"/>, which must exist.</summary>
    public static string Read(int capacity, TextGetter getText) =>
        ReadOptional(capacity, (buffer, size) => Results.Check(getText(buffer, size)))!;

    /// <summary>Returns the text of <paramref name="getText"/>, or null for NotFound.</summary>
    public static string? ReadOptional(int capacity, TextGetter getText)
    {
        var bytes = ArrayPool<byte>.Shared.Rent(capacity);
        try
        {
            fixed (byte* buffer = bytes)
            {
                return Results.CheckFound(getText(buffer, (uint)capacity)) ? Decode(buffer) : null;
            }
        }
        finally
        {
            ArrayPool<byte>.Shared.Return(bytes);
        }
    }

    /// <summary>Formats a list as libpunch takes it. An item cannot contain a line break, which would add another.</summary>
    public static string JoinLines(IEnumerable<string> items) => string.Join("\n", items.Select(item =>
        item.Contains('\n') ? throw new ArgumentException($"The list item \"{item}\" contains a line break.") : item));

    public static string JoinPairs<T>(IEnumerable<KeyValuePair<string, T>> pairs) => JoinLines(pairs.Select(pair =>
        pair.Key.Contains('=') ? throw new ArgumentException($"The key \"{pair.Key}\" contains '='.") : FormattableString.Invariant($"{pair.Key}={pair.Value}")));
}
