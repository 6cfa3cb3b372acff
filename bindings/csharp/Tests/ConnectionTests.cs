using System.Net;
using System.Net.Sockets;

namespace Punchthrough.Tests;

internal static class ConnectionTests
{
    public static void MessagesKeepContentAndChannelAtEverySize(Fixture fixture)
    {
        var (host, hostEnd, joinerEnd) = fixture.Connect();
        foreach (var text in new[] { 0, 1, 1201, Limits.MaxReliable }.Select(size => new string('x', size)))
        {
            Assert.Equal(ErrorCode.Ok, joinerEnd.Send(System.Text.Encoding.UTF8.GetBytes(text), Channel.Reliable + 3));
            var received = fixture.WaitForEvent(hostEnd, EventType.Message);
            Assert.Equal((text, Channel.Reliable + 3), (received.Text, received.Event.Channel));
        }
        Assert.Equal((host.Key, "", 0), (joinerEnd.PeerKey, joinerEnd.PeerSubject, host.QueuePosition));
        Assert.Equal(true, hostEnd.GetStats().BytesReceived > Limits.MaxReliable);
    }

    public static void InvalidArgumentsThrow(Fixture fixture)
    {
        var (host, hostEnd, _) = fixture.Connect();
        Assert.FailsWith(ErrorCode.TooLarge, () => hostEnd.Send(new byte[Limits.MaxUnreliable + 1], Channel.Unreliable));
        Assert.FailsWith(ErrorCode.Invalid, () => hostEnd.Send([], Channel.Reliable + 256));
        Assert.Equal(true, Assert.Throws<PunchException>(() => host.JoinTunnel("K7QD-4MZX", 70000)).Message.Contains("70000"));
        Assert.Throws<ArgumentOutOfRangeException>(() => host.Host(new HostOptions { MaxPlayers = -1 }));
        Assert.Throws<ArgumentException>(() => host.Host(new HostOptions { Password = "\0secret" }));
        Assert.Throws<ArgumentException>(() => host.Host(new HostOptions { Properties = { ["map"] = "dust\nranked=1" } }));
        Assert.Throws<ArgumentException>(() => host.Host(new HostOptions { Properties = { ["a=b"] = "c" } }));
    }

    public static void EventDataThrowsAfterNextPoll(Fixture fixture)
    {
        var (_, hostEnd, joinerEnd) = fixture.Connect();
        joinerEnd.Send("a"u8, Channel.Reliable);
        var retained = fixture.WaitForEvent(hostEnd, EventType.Message).Event;
        Assert.Throws<InvalidOperationException>(() => retained.GetText());
    }

    public static void KnocksAreRefusedOrAdmitted(Fixture fixture)
    {
        var listener = fixture.WaitFor(fixture.OpenEndpoint(screenJoiners: true).HostAsync());
        var refused = fixture.OpenEndpoint().JoinAsync(listener.Code!);
        fixture.WaitForEvent(e => e.Type == EventType.Knock).Event.Source.Close("friends only");
        Assert.Equal(true, Assert.Throws<PunchException>(() => fixture.WaitFor(refused)).Message.Contains("friends only"));

        var joiner = fixture.OpenEndpoint();
        joiner.Join(listener.Code!);
        var knock = (Knock)fixture.WaitForEvent(e => e.Type == EventType.Knock).Event.Source;
        knock.Admit();
        Assert.Equal((joiner.Key, false), (fixture.WaitForAccepted(listener).PeerKey, knock.IsOpen));
    }

    public static void TunnelCarriesDatagramsFromInviteToKick(Fixture fixture)
    {
        using var gameServer = new UdpClient(new IPEndPoint(IPAddress.Loopback, 0));
        var gamePort = ((IPEndPoint)gameServer.Client.LocalEndPoint).Port;
        var listener = fixture.OpenEndpoint().Host();
        listener.ShareTunnelPorts(new TunnelPort(TunnelProtocol.Udp, gamePort));
        fixture.WaitForEvent(listener, EventType.Hosting);
        listener.CheckTunnelGame();
        var invite = Invite.Parse($" {new Invite(Fixture.ServerUrl, listener.Code!, gamePort).Format()}\r\n");
        var joinerEnd = fixture.WaitFor(fixture.OpenEndpoint().JoinTunnelAsAsync(invite.Code, "Ann", invite.GamePort));
        var hostEnd = fixture.WaitForAccepted(listener);
        var port = joinerEnd.GetTunnelPorts().Single();
        Assert.Equal((gamePort, joinerEnd.LocalPort), (port.HostPort, port.LocalPort));

        using var gameClient = new UdpClient(new IPEndPoint(IPAddress.Loopback, 0));
        gameClient.Send([7], 1, new IPEndPoint(IPAddress.Loopback, port.LocalPort));
        Assert.SequenceEqual([(byte)7], fixture.WaitFor(gameServer.ReceiveAsync()).Buffer);
        Assert.Equal("Ann", hostEnd.GetTunnelPlayer().Name);
        hostEnd.KickTunnelPlayer("idle");
        Assert.Equal(true, fixture.WaitForEvent(joinerEnd, EventType.Ended).Text.Contains("idle"));
        Assert.Equal(30000, TunnelPort.FindGamePorts("minetest")[0].HostPort);
    }

    public static void BatchKeepsFailedMessageAndItsSuccessors(Fixture fixture)
    {
        var (_, hostEnd, joinerEnd) = fixture.Connect();
        var batch = new MessageBatch();
        batch.Add(joinerEnd, "first"u8, Channel.Reliable);
        batch.Add(joinerEnd, new byte[Limits.MaxUnreliable + 1], Channel.Unreliable);
        batch.Add(joinerEnd, "last"u8, Channel.Reliable);
        Assert.FailsWith(ErrorCode.TooLarge, () => batch.Send());
        Assert.Equal(2, batch.Count);
        batch.RemoveFirst();
        Assert.Equal((ErrorCode.Ok, 0), (batch.Send(), batch.Count));
        Assert.Equal("first", fixture.WaitForEvent(hostEnd, EventType.Message).Text);
        Assert.Equal("last", fixture.WaitForEvent(hostEnd, EventType.Message).Text);
    }
}
