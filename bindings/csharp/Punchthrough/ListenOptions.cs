namespace Punchthrough;

/// <summary>The settings of <see cref="Endpoint.Listen"/>.</summary>
public sealed class ListenOptions
{
    /// <summary>The default and the maximum are 65,536.</summary>
    public int MaxPlayers { get; set; }

    /// <summary>The HOST or HOST:PORT that players reach. The default is the machine's public address.</summary>
    public string? PublicHost { get; set; }

    /// <summary>The password that players must give.</summary>
    public string? Password { get; set; }

    /// <summary>If set, searches list the server under this name, and it also has a code.</summary>
    public string? Name { get; set; }

    /// <summary>The properties of the listing.</summary>
    public IDictionary<string, string> Properties { get; } = new Dictionary<string, string>();

    /// <summary>The limit on players at one address. The default is 256, and -1 removes it.</summary>
    public int MaxPerIp { get; set; }

    /// <summary>If set, players' datagrams are tunnelled to this UDP port of 127.0.0.1.</summary>
    public int TunnelPort { get; set; }

    internal unsafe punch_listen_options ToNative(PinnedStrings strings) => new()
    {
        size = (uint)sizeof(punch_listen_options),
        max_players = Arguments.ToUnsigned(MaxPlayers, nameof(MaxPlayers)),
        public_host = strings.Pin(PublicHost),
        password = strings.Pin(Password),
        name = strings.Pin(Name),
        properties = strings.Pin(Utf8.JoinPairs(Properties)),
        max_per_ip = MaxPerIp,
        tunnel_port = Arguments.ToUnsigned(TunnelPort, nameof(TunnelPort)),
    };
}
