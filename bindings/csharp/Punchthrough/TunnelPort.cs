namespace Punchthrough;

/// <summary>A port that a tunnel carries.</summary>
public sealed class TunnelPort
{
    /// <summary>Describes the <paramref name="hostPort"/> on which the host's game listens.</summary>
    public TunnelPort(TunnelProtocol protocol, int hostPort)
    {
        Protocol = protocol;
        HostPort = hostPort;
    }

    internal TunnelPort(punch_tunnel_port native) : this((TunnelProtocol)native.protocol, (int)native.host_port) => LocalPort = (int)native.local_port;

    internal unsafe delegate int ArrayGetter(punch_tunnel_port* ports, uint capacity);

    /// <summary>UDP or TCP.</summary>
    public TunnelProtocol Protocol { get; }

    /// <summary>The loopback port on which the host's game listens.</summary>
    public int HostPort { get; }

    /// <summary>The loopback port to which the joiner's game connects.</summary>
    public int LocalPort { get; }

    /// <summary>Returns the default ports of a popular game, such as "minetest", for <see cref="Listener.ShareTunnelPorts"/>.</summary>
    public static unsafe TunnelPort[] FindGamePorts(string name) =>
        ReadArray((ports, capacity) => punch_tunnel_find_game(Utf8.Encode(name), ports, capacity));

    internal static unsafe TunnelPort[] ReadArray(ArrayGetter getPorts)
    {
        const int maxPortCount = 128;
        var ports = stackalloc punch_tunnel_port[maxPortCount];
        ports->size = (uint)sizeof(punch_tunnel_port);
        var portCount = Results.Check(getPorts(ports, maxPortCount));
        return Array.ConvertAll(new Span<punch_tunnel_port>(ports, portCount).ToArray(), native => new TunnelPort(native));
    }

    internal unsafe punch_tunnel_port ToNative() => new()
    {
        size = (uint)sizeof(punch_tunnel_port),
        protocol = (int)Protocol,
        host_port = Arguments.ToUnsigned(HostPort, nameof(HostPort)),
    };
}
