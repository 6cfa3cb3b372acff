using System.Globalization;
using System.Net;

namespace Punchthrough;

/// <summary>
/// Carries the game's own UDP or TCP transport between each member of a session and its host. The session's events then
/// include <see cref="EventType.StartServer"/>, <see cref="EventType.JoinServer"/> and <see cref="EventType.Disconnected"/>.
/// </summary>
public sealed unsafe class SessionTunnel : IDisposable
{
    private readonly Session session;
    private bool isDisposed;

    internal SessionTunnel(Session session)
    {
        Results.Check(punch_session_tunnel_attach(session.Id));
        this.session = session;
    }

    /// <summary>The session's handle. After disposal it would refer to the session's next tunnel.</summary>
    private uint Id => isDisposed ? throw new ObjectDisposedException(nameof(SessionTunnel)) : session.Id;

    /// <summary>Says that the game's server listens on <paramref name="port"/> of the loopback interface.</summary>
    /// <returns>False if the host has changed again. <see cref="EventType.Disconnected"/> then follows.</returns>
    public bool Serve(int port, TunnelProtocol protocol = TunnelProtocol.Udp)
    {
        var result = punch_session_tunnel_serve(Id, Arguments.ToUnsigned(port, nameof(port)), (int)protocol);
        return result != (int)ErrorCode.NotHost && Results.Check(result) >= 0;
    }

    /// <summary>Returns the port of 127.0.0.1 that leads to the host's game. Close the previous client first.</summary>
    /// <returns>Null if the server has gone again. <see cref="EventType.Disconnected"/> then follows.</returns>
    public int? Connect()
    {
        var result = punch_session_tunnel_connect(Id);
        return Results.CheckFound(result) ? result : null;
    }

    /// <summary>On the host, returns the member whose data the game's server has received from <paramref name="source"/>, or null.</summary>
    public uint? FindMember(IPEndPoint source, TunnelProtocol protocol = TunnelProtocol.Udp)
    {
        var address = Utf8.Encode((source ?? throw new ArgumentNullException(nameof(source))).Address.ToString());
        uint member;
        return Results.CheckFound(punch_session_tunnel_find_member(Id, (int)protocol, address, (uint)source.Port, &member)) ? member : null;
    }

    /// <summary>On the host, returns the source addresses of <paramref name="member"/>, oldest first.</summary>
    public IPEndPoint[] GetAddresses(uint member, TunnelProtocol protocol = TunnelProtocol.Udp)
    {
        var text = Utf8.Read(Limits.AddressesSize, (buffer, capacity) => punch_session_tunnel_addresses(Id, (int)protocol, member, buffer, capacity));
        return Array.ConvertAll(text.Split('\n', StringSplitOptions.RemoveEmptyEntries), ParseAddress);
    }

    /// <summary>Ends the tunnel. The session goes on, and may be given another.</summary>
    public void Dispose()
    {
        if (!isDisposed)
        {
            // The only possible error is that the session has ended.
            _ = punch_session_tunnel_close(Id);
            isDisposed = true;
        }
    }

    private static IPEndPoint ParseAddress(string text)
    {
        var colon = text.LastIndexOf(':');
        return new IPEndPoint(IPAddress.Parse(text[..colon].Trim('[', ']')), int.Parse(text[(colon + 1)..], CultureInfo.InvariantCulture));
    }
}
