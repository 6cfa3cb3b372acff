namespace Punchthrough;

/// <summary>A player with bare connections, dedicated servers or tunnels. For lobbies, see <see cref="Client"/>.</summary>
/// <param name="serverUrl">The URL that rendezvousd prints, or <see cref="SpecialNames.NoServer"/>.</param>
/// <param name="config">The settings, or null for the defaults.</param>
public sealed unsafe class Endpoint(string serverUrl, Config? config = null)
    : Poller(Open(serverUrl, config, (url, native, id) => punch_endpoint_open(url, native, id)))
{
    /// <summary>This player's public key.</summary>
    public string Key => Utf8.Read(Limits.KeySize, (buffer, capacity) => punch_key(Id, buffer, capacity));

    /// <summary>The position in an overloaded server's admission queue, from 1, or 0 if not queued.</summary>
    public int QueuePosition => Results.Check(punch_queue_position(Id));

    /// <summary>Starts to host. <see cref="EventType.Hosting"/> or <see cref="EventType.Ended"/> follows.</summary>
    public Listener Host(HostOptions? options = null) => Operations.Start((strings, id) =>
    {
        var native = (options ?? new()).ToNative(strings);
        return punch_host(Id, &native, id);
    }, id => new Listener(this, id, EventType.Hosting));

    /// <summary>Starts a dedicated server. <see cref="EventType.Listening"/> or <see cref="EventType.Ended"/> follows.</summary>
    public Listener Listen(ListenOptions? options = null) => Operations.Start((strings, id) =>
    {
        var native = (options ?? new()).ToNative(strings);
        return punch_listen(Id, &native, id);
    }, id => new Listener(this, id, EventType.Listening));

    /// <summary>
    /// Starts to join a <paramref name="code"/> or a dedicated server's address. <see cref="EventType.Connected"/> or
    /// <see cref="EventType.Ended"/> follows.
    /// </summary>
    public Connection Join(string code, string? password = null) =>
        StartConnection((_, id) => punch_join(Id, Utf8.Encode(code), Utf8.Encode(password), id));

    /// <summary>Like <see cref="Join"/>, but tunnels <paramref name="localPort"/> of 127.0.0.1 to the host's game. 0 selects a free port.</summary>
    public Connection JoinTunnel(string code, int localPort = 0, string? password = null) => StartConnection((_, id) =>
        punch_tunnel_join(Id, Utf8.Encode(code), Utf8.Encode(password), Arguments.ToUnsigned(localPort, nameof(localPort)), id));

    /// <summary>
    /// Like <see cref="JoinTunnel"/>, but shows the host a <paramref name="name"/> and prefers the host's port numbers.
    /// <paramref name="gamePort"/> is <see cref="Invite.GamePort"/>.
    /// </summary>
    public Connection JoinTunnelAs(string code, string name, int gamePort, string? password = null) => StartConnection((_, id) =>
        punch_tunnel_join_as(Id, Utf8.Encode(code), Utf8.Encode(password), Utf8.Encode(name), Arguments.ToUnsigned(gamePort, nameof(gamePort)), id));

    /// <summary>Sets, for later tunnels, up to 8 <paramref name="addresses"/> of the game's LAN discovery: GROUP:PORT or 255.255.255.255:PORT.</summary>
    public void SetTunnelDiscovery(params string[] addresses) => Results.Check(punch_tunnel_set_discovery(Id, Utf8.Encode(Utf8.JoinLines(addresses))));

    /// <summary><see cref="Host"/> as a task, which completes during a poll.</summary>
    public Task<Listener> HostAsync(HostOptions? options = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => Host(options), cancellationToken);

    /// <summary><see cref="Listen"/> as a task, which completes during a poll.</summary>
    public Task<Listener> ListenAsync(ListenOptions? options = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => Listen(options), cancellationToken);

    /// <summary><see cref="Join"/> as a task, which completes during a poll.</summary>
    public Task<Connection> JoinAsync(string code, string? password = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => Join(code, password), cancellationToken);

    /// <summary><see cref="JoinTunnel"/> as a task, which completes during a poll.</summary>
    public Task<Connection> JoinTunnelAsync(string code, int localPort = 0, string? password = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => JoinTunnel(code, localPort, password), cancellationToken);

    /// <summary><see cref="JoinTunnelAs"/> as a task, which completes during a poll.</summary>
    public Task<Connection> JoinTunnelAsAsync(string code, string name, int gamePort, string? password = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => JoinTunnelAs(code, name, gamePort, password), cancellationToken);

    private Connection StartConnection(OperationTable.StartFunction start) => Operations.Start(start, id => new Connection(this, id));
}
