namespace Punchthrough;

/// <summary>The settings of <see cref="Endpoint.Host"/>.</summary>
public sealed class HostOptions
{
    /// <summary>Up to 250. The default is no limit.</summary>
    public int MaxPlayers { get; set; }

    /// <summary>If set, searches list the listener under this name.</summary>
    public string? Name { get; set; }

    /// <summary>The properties of the listing.</summary>
    public IDictionary<string, string> Properties { get; } = new Dictionary<string, string>();

    /// <summary>The password that players must give.</summary>
    public string? Password { get; set; }

    /// <summary>Whether the code is the same at each start. It requires a name and <see cref="Config.IdentityFile"/>.</summary>
    public bool StableCode { get; set; }

    /// <summary>If set, players' datagrams are tunnelled to this UDP port of 127.0.0.1.</summary>
    public int TunnelPort { get; set; }

    internal unsafe punch_host_options ToNative(PinnedStrings strings) => new()
    {
        size = (uint)sizeof(punch_host_options),
        max_players = Arguments.ToUnsigned(MaxPlayers, nameof(MaxPlayers)),
        name = strings.Pin(Name),
        properties = strings.Pin(Utf8.JoinPairs(Properties)),
        password = strings.Pin(Password),
        stable_code = StableCode ? 1 : 0,
        tunnel_port = Arguments.ToUnsigned(TunnelPort, nameof(TunnelPort)),
    };
}
