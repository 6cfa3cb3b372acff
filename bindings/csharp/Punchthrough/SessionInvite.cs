namespace Punchthrough;

/// <summary>The parts of a <see cref="Session.GetInvite"/>, for a game that follows invites to other servers.</summary>
public sealed class SessionInvite
{
    private unsafe SessionInvite(punch_invite native)
    {
        ServerUrl = Utf8.Decode(native.server_url);
        Code = Utf8.Decode(native.code);
    }

    /// <summary>The server's URL. The invite's author chose that server, so give it no token.</summary>
    public string ServerUrl { get; }

    /// <summary>The session's code.</summary>
    public string Code { get; }

    /// <summary>Finds the first invite in <paramref name="text"/>, as a player pasted it.</summary>
    public static unsafe SessionInvite Parse(string text)
    {
        var native = new punch_invite { size = (uint)sizeof(punch_invite) };
        Results.Check(punch_session_invite_parse(Utf8.Encode(text), &native));
        return new SessionInvite(native);
    }
}
