namespace Punchthrough.Tests;

internal static class FileTransferTests
{
    public static void FileIsSavedOrDeclined(Fixture fixture)
    {
        var (host, guest, _) = fixture.StartSession(new SessionOptions { HostTimeout = TimeSpan.FromSeconds(30) });
        string source = Path.GetTempFileName(), destination = Path.GetTempFileName();
        try
        {
            File.WriteAllText(source, "abc");
            var sent = guest.Files.SendToAll(source, "Zoë's map");
            var (offer, name) = fixture.WaitForEvent(host, EventType.FileOffered);
            Assert.Equal((guest.Me, 3L, "Zoë's map"), (offer.Member, offer.Total, name));
            Assert.Equal("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", host.Files.GetDigest(offer.Transfer));
            Assert.Equal(true, host.Files.Accept(offer.Transfer, destination));
            Assert.Equal(3L, fixture.WaitForEvent(guest, EventType.TransferProgress).Event.Value);
            var ended = fixture.WaitForEvent(guest, EventType.TransferEnded).Event;
            Assert.Equal((sent, ErrorCode.Ok, 0, "abc"), (ended.Transfer, ended.Error, ended.Remaining, File.ReadAllText(destination)));
            Assert.Equal(false, guest.Files.Cancel(sent));

            guest.Files.SendTo(host.Me, source);
            Assert.Equal(true, host.Files.Cancel(fixture.WaitForEvent(host, EventType.FileOffered).Event.Transfer));
            Assert.Equal(ErrorCode.FileDeclined, fixture.WaitForEvent(guest, EventType.TransferEnded).Event.Error);
        }
        finally
        {
            File.Delete(source);
            File.Delete(destination);
        }
    }
}
