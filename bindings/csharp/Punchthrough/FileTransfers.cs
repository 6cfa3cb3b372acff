namespace Punchthrough;

/// <summary>
/// Sends and receives a session's files in the background. The events are <see cref="EventType.FileOffered"/>,
/// <see cref="EventType.TransferProgress"/> and <see cref="EventType.TransferEnded"/>.
/// </summary>
public sealed unsafe class FileTransfers
{
    private readonly Session session;

    internal FileTransfers(Session session) => this.session = session;

    /// <summary>Offers the file at <paramref name="path"/> to <paramref name="member"/>, as <paramref name="name"/> or else under its own.</summary>
    /// <returns>The <see cref="PunchEvent.Transfer"/> of its events.</returns>
    public uint SendTo(uint member, string path, string? name = null)
    {
        uint transfer;
        Results.Check(punch_session_send_file_to(session.Id, member, Utf8.Encode(path), Utf8.Encode(name), &transfer));
        return transfer;
    }

    /// <summary>Is <see cref="SendTo"/> for every other member. Each receives at its own pace.</summary>
    public uint SendToAll(string path, string? name = null)
    {
        uint transfer;
        Results.Check(punch_session_send_file_to_all(session.Id, Utf8.Encode(path), Utf8.Encode(name), &transfer));
        return transfer;
    }

    /// <summary>Accepts an offer. The file replaces any at <paramref name="path"/> once it is complete and verified.</summary>
    /// <returns>False if the offer no longer stands.</returns>
    public bool Accept(uint transfer, string path) => CheckCurrent(punch_session_accept_file(session.Id, transfer, Utf8.Encode(path)));

    /// <summary>Declines an offer, or stops a transfer with <paramref name="member"/>, or with everyone if that is 0.</summary>
    /// <returns>False if the transfer has ended.</returns>
    public bool Cancel(uint transfer, uint member = 0) => CheckCurrent(punch_session_cancel_transfer(session.Id, transfer, member));

    /// <summary>Returns an offered file's SHA-256 in hexadecimal, or null once the transfer has ended.</summary>
    public string? GetDigest(uint transfer) =>
        Utf8.ReadOptional(Limits.DigestSize, (buffer, capacity) => punch_session_file_digest(session.Id, transfer, buffer, capacity));

    /// <summary>Returns false for NotAllowed, and throws for any other error.</summary>
    private static bool CheckCurrent(int result) => result != (int)ErrorCode.NotAllowed && Results.Check(result) >= 0;
}
