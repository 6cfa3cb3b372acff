namespace Punchthrough;

/// <summary>The settings of an endpoint or a client. Zero or null selects a default.</summary>
public sealed class Config
{
    /// <summary>The UDP port, if it is forwarded manually. The default is any.</summary>
    public int Port { get; set; }

    /// <summary>The game's name, up to 64 bytes. Other games cannot find its codes.</summary>
    public string? Game { get; set; }

    /// <summary>The game's version, up to 64 bytes. Players of different versions cannot connect.</summary>
    public string? Version { get; set; }

    /// <summary>The file that stores the player's key, created if missing. The default is a new key.</summary>
    public string? IdentityFile { get; set; }

    /// <summary>A socks5:// or http(s):// URL, for networks that block UDP. The default is from the environment.</summary>
    public string? Proxy { get; set; }

    /// <summary>The timeout of a join. The default is 10 s.</summary>
    public TimeSpan JoinTimeout { get; set; }

    /// <summary>The time after which a silent peer is lost: at least 6 s, and by default 30 s.</summary>
    public TimeSpan PeerTimeout { get; set; }

    /// <summary>Whether to hide this player's address from every peer.</summary>
    public bool RelayOnly { get; set; }

    /// <summary>Whether to refrain from asking the router to forward the port.</summary>
    public bool NoPortMapping { get; set; }

    /// <summary>Whether an endpoint reports each joiner as a <see cref="Knock"/>.</summary>
    public bool ScreenJoiners { get; set; }

    /// <summary>Whether to log changes of state to standard error.</summary>
    public bool Verbose { get; set; }

    /// <summary>A JWT from the game's backend, for a server that requires one.</summary>
    public string? Token { get; set; }

    /// <summary>Whether to keep a working direct path even if a relay has less loss or delay.</summary>
    public bool NoQualityRelaying { get; set; }

    internal unsafe punch_config ToNative(PinnedStrings strings) => new()
    {
        size = (uint)sizeof(punch_config),
        port = Arguments.ToUnsigned(Port, nameof(Port)),
        game = strings.Pin(Game),
        version = strings.Pin(Version),
        identity_file = strings.Pin(IdentityFile),
        proxy = strings.Pin(Proxy),
        join_timeout_ms = Durations.ToMilliseconds(JoinTimeout, nameof(JoinTimeout)),
        peer_timeout_ms = Durations.ToMilliseconds(PeerTimeout, nameof(PeerTimeout)),
        relay_only = RelayOnly ? 1 : 0,
        no_port_mapping = NoPortMapping ? 1 : 0,
        screen_joiners = ScreenJoiners ? 1 : 0,
        verbose = Verbose ? 1 : 0,
        token = strings.Pin(Token),
        no_quality_relaying = NoQualityRelaying ? 1 : 0,
    };
}
