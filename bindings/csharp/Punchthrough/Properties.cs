namespace Punchthrough;

/// <summary>Reads the properties of a session, a member or a listing.</summary>
internal static unsafe class Properties
{
    public static string? GetValue(Operation source, uint owner, string key) =>
        Utf8.ReadOptional(Limits.PropertySize, (buffer, capacity) => punch_property(source.Id, owner, Utf8.Encode(key), buffer, capacity));

    public static IReadOnlyList<string> GetKeys(Operation source, uint owner) => Results.ReadList(index =>
        Utf8.ReadOptional(Limits.PropertySize, (buffer, capacity) => punch_property_key(source.Id, owner, index, buffer, capacity)));
}
