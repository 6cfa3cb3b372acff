using System.Net;
using System.Net.Sockets;

namespace Punchthrough.Tests;

internal static class SessionTunnelTests
{
    public static void SessionTunnelLeadsToEachHost(Fixture fixture)
    {
        var (host, guest, _) = fixture.StartSession(new SessionOptions { HostTimeout = TimeSpan.FromSeconds(30) });
        using SessionTunnel hostTunnel = host.AttachTunnel(), guestTunnel = guest.AttachTunnel();
        Assert.Equal(null, guestTunnel.Connect());
        ExchangeDatagram(fixture, host, hostTunnel, guest, guestTunnel);

        host.PublishState("level 2"u8);
        host.Lobby.HandOver(guest.Me);
        fixture.WaitForEvent(host, EventType.Disconnected);
        Assert.Equal(false, hostTunnel.Serve(7777));
        Assert.Equal("level 2", ExchangeDatagram(fixture, guest, guestTunnel, host, hostTunnel));
    }

    /// <summary>Sends a datagram from the member's game to the host's, and returns the state that the host started from.</summary>
    private static string ExchangeDatagram(Fixture fixture, Session host, SessionTunnel hostTunnel, Session member, SessionTunnel memberTunnel)
    {
        var state = fixture.WaitForEvent(host, EventType.StartServer).Text;
        using UdpClient server = new(new IPEndPoint(IPAddress.Loopback, 0)), client = new(new IPEndPoint(IPAddress.Loopback, 0));
        Assert.Equal(true, hostTunnel.Serve(((IPEndPoint)server.Client.LocalEndPoint!).Port));
        Assert.Equal(host.Me, fixture.WaitForEvent(member, EventType.JoinServer).Event.Member);
        client.Send([7], 1, new IPEndPoint(IPAddress.Loopback, memberTunnel.Connect()!.Value));
        fixture.WaitUntil(() => server.Available > 0);
        var source = new IPEndPoint(IPAddress.Any, 0);
        Assert.SequenceEqual([(byte)7], server.Receive(ref source));
        Assert.Equal(member.Me, hostTunnel.FindMember(source));
        Assert.SequenceEqual([source], hostTunnel.GetAddresses(member.Me));
        return state;
    }
}
