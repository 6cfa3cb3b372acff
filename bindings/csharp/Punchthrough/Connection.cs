using System.Runtime.InteropServices;

namespace Punchthrough;

/// <summary>An encrypted connection to one peer. A tunnelled one has no messages.</summary>
public sealed unsafe class Connection : Operation
{
    internal Connection(Poller owner, uint id) : base(owner, id, EventType.Connected)
    {
    }

    /// <summary>The peer's public key.</summary>
    public string PeerKey => Utf8.Read(Limits.KeySize, (buffer, capacity) => punch_key(Id, buffer, capacity));

    /// <summary>The verified subject of the peer's token, or an empty string if the server requires none.</summary>
    public string PeerSubject => Utf8.Read(Limits.NameSize, (buffer, capacity) => punch_subject(Id, buffer, capacity));

    /// <summary>For a tunnel's joiner, the port of 127.0.0.1 that leads to the host's game. It is 0 until connected.</summary>
    public int LocalPort { get; private set; }

    /// <summary>Queues a copy of <paramref name="data"/>, without allocating.</summary>
    /// <returns><see cref="ErrorCode.Ok"/>; <see cref="ErrorCode.Busy"/> to retry next frame; or why the recipient is gone.</returns>
    /// <exception cref="PunchException">The message is too large, an argument is invalid, or this object is closed.</exception>
    public ErrorCode Send(ReadOnlySpan<byte> data, Channel channel)
    {
        // Mono 6.8 cannot bind the ReadOnlySpan.GetPinnableReference that pinning the span itself would call.
        fixed (byte* start = &MemoryMarshal.GetReference(data))
        {
            return Results.CheckSend(punch_send(Id, start, (uint)data.Length, (uint)channel));
        }
    }

    /// <summary>Returns the current path and counters.</summary>
    public ConnectionStats GetStats()
    {
        var native = new punch_stats { size = (uint)sizeof(punch_stats) };
        Results.Check(punch_connection_stats(Id, &native));
        return new ConnectionStats(native);
    }

    /// <summary>Returns the ports of a tunnel's joiner, the invite's first.</summary>
    public IReadOnlyList<TunnelPort> GetTunnelPorts() => TunnelPort.ReadArray((ports, capacity) => punch_tunnel_get_ports(Id, ports, capacity));

    /// <summary>On a tunnel's host, returns this connection's player.</summary>
    public TunnelPlayer GetTunnelPlayer()
    {
        var native = new punch_tunnel_player { size = (uint)sizeof(punch_tunnel_player) };
        Results.Check(punch_tunnel_get_player(Id, &native));
        return new TunnelPlayer(native);
    }

    /// <summary>On a tunnel's host, disconnects the player with <paramref name="reason"/>. With <paramref name="ban"/>, it cannot rejoin.</summary>
    public void KickTunnelPlayer(string? reason = null, bool ban = false) => Results.Check(punch_tunnel_kick(Id, Utf8.Encode(reason), ban ? 1 : 0));

    internal override void ApplyEvent(in PunchEvent polled)
    {
        if (polled.Type == EventType.Connected)
        {
            LocalPort = (int)polled.Value;
        }
        base.ApplyEvent(polled);
    }
}
