namespace Punchthrough;

/// <summary>A player, and the session that it creates if it hosts. The defaults give an unlisted session of 8 that migrates.</summary>
public sealed class SessionOptions
{
    /// <summary>A session of this client that this player hosts or owns. All its members join too, or none does.</summary>
    public Session? Party { get; set; }

    /// <summary>The fitness to host, under <see cref="HostChoice.ByScore"/>.</summary>
    public long Score { get; set; }

    /// <summary>The player's name.</summary>
    public string? PlayerName { get; set; }

    /// <summary>The player's properties.</summary>
    public IDictionary<string, string> PlayerProperties { get; } = new Dictionary<string, string>();

    /// <summary>The password to set or to give.</summary>
    public string? Password { get; set; }

    /// <summary>The session's name.</summary>
    public string? Name { get; set; }

    /// <summary>The session's properties.</summary>
    public IDictionary<string, string> Properties { get; } = new Dictionary<string, string>();

    /// <summary>The session's teams.</summary>
    public IList<Team> Teams { get; } = [];

    /// <summary>The number of slots. The default is 8.</summary>
    public int MaxPlayers { get; set; }

    /// <summary>Whether searches list the session.</summary>
    public bool IsPublic { get; set; }

    /// <summary>Whether the host takes no slot, team or vote.</summary>
    public bool Headless { get; set; }

    /// <summary>Whether the code is the same at each start. It requires a name and <see cref="Config.IdentityFile"/>.</summary>
    public bool StableCode { get; set; }

    /// <summary>Whether to keep the teams even.</summary>
    public bool AutoBalance { get; set; }

    /// <summary>Whether players can join during a round.</summary>
    public bool LateJoins { get; set; }

    /// <summary>Whether to connect every pair of members, and not only each to the host.</summary>
    public bool Mesh { get; set; }

    /// <summary>The number of ready players at which a round starts automatically.</summary>
    public int StartReady { get; set; }

    /// <summary>The same for each team. If both are 0, a round starts only on request.</summary>
    public int StartReadyPerTeam { get; set; }

    /// <summary>If set, how long a round waits for <see cref="Lobby.SetLoaded"/>.</summary>
    public TimeSpan LoadTimeout { get; set; }

    /// <summary>How long a disconnected member's slot is held. The default is 30 s.</summary>
    public TimeSpan SeatHold { get; set; }

    /// <summary>The time after which a silent host is lost. The default is 500 ms with migration, and otherwise 10 s.</summary>
    public TimeSpan HostTimeout { get; set; }

    /// <summary>What happens when the host is lost.</summary>
    public HostLossPolicy OnHostLoss { get; set; }

    /// <summary>How the next host is selected.</summary>
    public HostChoice HostChoice { get; set; }

    /// <summary>How long after <see cref="EventType.Reconnecting"/> the session ends. The default is 120 s, or <see cref="SeatHold"/> if longer.</summary>
    public TimeSpan ReconnectTimeout { get; set; }

    /// <summary>If set, the highest <see cref="Listing.Ping"/> that a quick match accepts.</summary>
    public TimeSpan MaxPing { get; set; }

    /// <summary>If set, how long this player may host without polling before another member becomes the host. It is at least 200 ms.</summary>
    public TimeSpan HangTimeout { get; set; }

    /// <summary>Whether whoever hosts is the owner. By default the session's creator is.</summary>
    public bool HostOwns { get; set; }

    internal unsafe punch_session_options ToNative(PinnedStrings strings) => new()
    {
        size = (uint)sizeof(punch_session_options),
        party = Party?.Id ?? 0,
        score = Score,
        player_name = strings.Pin(PlayerName),
        player_properties = strings.Pin(Utf8.JoinPairs(PlayerProperties)),
        password = strings.Pin(Password),
        name = strings.Pin(Name),
        properties = strings.Pin(Utf8.JoinPairs(Properties)),
        teams = strings.Pin(Team.FormatList(Teams)),
        max_players = Arguments.ToUnsigned(MaxPlayers, nameof(MaxPlayers)),
        is_public = IsPublic ? 1 : 0,
        headless = Headless ? 1 : 0,
        stable_code = StableCode ? 1 : 0,
        auto_balance = AutoBalance ? 1 : 0,
        late_joins = LateJoins ? 1 : 0,
        mesh = Mesh ? 1 : 0,
        start_ready = Arguments.ToUnsigned(StartReady, nameof(StartReady)),
        start_ready_per_team = Arguments.ToUnsigned(StartReadyPerTeam, nameof(StartReadyPerTeam)),
        load_timeout_ms = Durations.ToMilliseconds(LoadTimeout, nameof(LoadTimeout)),
        seat_hold_ms = Durations.ToMilliseconds(SeatHold, nameof(SeatHold)),
        host_timeout_ms = Durations.ToMilliseconds(HostTimeout, nameof(HostTimeout)),
        on_host_loss = (int)OnHostLoss,
        host_choice = (int)HostChoice,
        reconnect_timeout_ms = Durations.ToMilliseconds(ReconnectTimeout, nameof(ReconnectTimeout)),
        max_ping_ms = Durations.ToMilliseconds(MaxPing, nameof(MaxPing)),
        hang_timeout_ms = Durations.ToMilliseconds(HangTimeout, nameof(HangTimeout)),
        host_owns = HostOwns ? 1 : 0,
    };
}
