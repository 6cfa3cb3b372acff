namespace Punchthrough;

/// <summary>A player with lobbies, matchmaking and host migration.</summary>
/// <param name="serverUrl">The URL that rendezvousd prints, or <see cref="SpecialNames.Lan"/>.</param>
/// <param name="config">The settings, or null for the defaults.</param>
public sealed unsafe class Client(string serverUrl, Config? config = null)
    : Poller(Open(serverUrl, config, (url, native, id) => punch_client_open(url, native, id)))
{
    private delegate int SessionFunction(punch_session_options* options, uint* id);

    /// <summary>Starts to create a session. <see cref="EventType.Joined"/> or <see cref="EventType.Ended"/> follows.</summary>
    public Session Host(SessionOptions? options = null) => StartSession(options, (native, id) => punch_session_host(Id, native, id));

    /// <summary>Starts to join <paramref name="code"/>, as a player typed it. The events are as for <see cref="Host"/>.</summary>
    public Session Join(string code, SessionOptions? options = null) =>
        StartSession(options, (native, id) => punch_session_join(Id, Utf8.Encode(code), native, id));

    /// <summary>
    /// Starts to join the fullest open session that passes <paramref name="filters"/>, such as "skill&gt;=3", or else to
    /// create a public one. The events are as for <see cref="Host"/>.
    /// </summary>
    public Session QuickMatch(IEnumerable<string>? filters = null, SessionOptions? options = null) =>
        StartSession(options, (native, id) => punch_session_quick_match(Id, Utf8.Encode(Utf8.JoinLines(filters ?? [])), native, id));

    /// <summary>Starts to list the game's public sessions. <see cref="EventType.Found"/> or <see cref="EventType.Ended"/> follows.</summary>
    public Search Search(SearchQuery? query = null) => Operations.Start((strings, id) =>
    {
        var native = (query ?? new()).ToNative(strings);
        return punch_search(Id, &native, id);
    }, id => new Search(this, id));

    /// <summary><see cref="Host"/> as a task, which completes during a poll.</summary>
    public Task<Session> HostAsync(SessionOptions? options = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => Host(options), cancellationToken);

    /// <summary><see cref="Join"/> as a task, which completes during a poll.</summary>
    public Task<Session> JoinAsync(string code, SessionOptions? options = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => Join(code, options), cancellationToken);

    /// <summary><see cref="QuickMatch"/> as a task, which completes during a poll.</summary>
    public Task<Session> QuickMatchAsync(IEnumerable<string>? filters = null, SessionOptions? options = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => QuickMatch(filters, options), cancellationToken);

    /// <summary><see cref="Search"/> as a task, which completes during a poll.</summary>
    public Task<Search> SearchAsync(SearchQuery? query = null, CancellationToken cancellationToken = default) =>
        Operation.StartAsync(() => Search(query), cancellationToken);

    private Session StartSession(SessionOptions? options, SessionFunction start) => Operations.Start((strings, id) =>
    {
        var native = (options ?? new()).ToNative(strings);
        return start(&native, id);
    }, id => new Session(this, id));
}
