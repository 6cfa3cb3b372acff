namespace Punchthrough;

/// <summary>A server, a code and a game's port, which players exchange as one text.</summary>
/// <param name="serverUrl">The server's URL, or <see cref="SpecialNames.NoServer"/>.</param>
/// <param name="code">The code, or a dedicated server's address.</param>
/// <param name="gamePort">The port of the host's game.</param>
public sealed unsafe class Invite(string serverUrl, string code, int gamePort)
{
    /// <summary>The server's URL, or <see cref="SpecialNames.NoServer"/>.</summary>
    public string ServerUrl { get; } = serverUrl;

    /// <summary>The code, or a dedicated server's address.</summary>
    public string Code { get; } = code;

    /// <summary>The port of the host's game.</summary>
    public int GamePort { get; } = gamePort;

    /// <summary>Parses <paramref name="text"/> as a player pasted it.</summary>
    public static Invite Parse(string text)
    {
        var native = new punch_invite { size = (uint)sizeof(punch_invite) };
        Results.Check(punch_invite_parse(Utf8.Encode(text), &native));
        return new Invite(Utf8.Decode(native.server_url), Utf8.Decode(native.code), (int)native.game_port);
    }

    /// <summary>Returns the text to give to players.</summary>
    public string Format() => Utf8.Read(4 * Limits.UrlSize, (buffer, capacity) =>
        punch_invite_format(Utf8.Encode(ServerUrl), Utf8.Encode(Code), Arguments.ToUnsigned(GamePort, nameof(GamePort)), buffer, capacity));
}
