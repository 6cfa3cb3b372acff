using System.Diagnostics;

namespace Punchthrough.Tests;

/// <summary>The players of one test, and the events that they have polled.</summary>
internal sealed class Fixture : IDisposable
{
    private static readonly TimeSpan Timeout = TimeSpan.FromSeconds(30);

    private readonly string game = Guid.NewGuid().ToString();
    private readonly List<Poller> pollers = [];
    private readonly List<(PunchEvent Event, string Text)> recordedEvents = [];

    public static string ServerUrl { get; set; } = "";

    /// <summary>Calls <paramref name="condition"/> until it is true, without polling.</summary>
    public static void SpinUntil(Func<bool> condition)
    {
        for (var stopwatch = Stopwatch.StartNew(); !condition(); Thread.Sleep(2))
        {
            if (stopwatch.Elapsed > Timeout)
            {
                throw new TimeoutException($"the condition is still false after {Timeout}");
            }
        }
    }

    public Endpoint OpenEndpoint(bool screenJoiners = false) =>
        Track(new Endpoint(ServerUrl, new Config { Game = game, NoPortMapping = true, ScreenJoiners = screenJoiners }));

    /// <summary>Opens a client. One that <paramref name="isIsolated"/> lists only this test's sessions.</summary>
    public Client OpenClient(bool isIsolated = false) => Track(new Client(ServerUrl, new Config { Game = isIsolated ? game : null, NoPortMapping = true }));

    public (Endpoint Host, Connection HostEnd, Connection JoinerEnd) Connect()
    {
        var host = OpenEndpoint();
        var listener = WaitFor(host.HostAsync());
        var joinerEnd = WaitFor(OpenEndpoint().JoinAsync(listener.Code!));
        return (host, WaitForAccepted(listener), joinerEnd);
    }

    public (Session Host, Session Guest, Client HostClient) StartSession(SessionOptions? options = null)
    {
        var hostClient = OpenClient();
        var host = WaitFor(hostClient.HostAsync(options));
        var guest = WaitFor(OpenClient().JoinAsync(host.Code!, new SessionOptions { PlayerName = "Zoë 🎲", PlayerProperties = { ["skin"] = "3" } }));
        WaitUntil(() => host.GetStats(guest.Me)?.Path == PathKind.Direct);
        return (host, guest, hostClient);
    }

    public void WaitUntil(Func<bool> condition) => SpinUntil(() =>
    {
        foreach (var poller in pollers)
        {
            foreach (var e in poller.Poll())
            {
                recordedEvents.Add((e, e.GetText()));
            }
        }
        return condition();
    });

    public T WaitFor<T>(Task<T> task)
    {
        WaitUntil(() => task.IsCompleted);
        return task.GetAwaiter().GetResult();
    }

    /// <summary>Removes and returns the oldest event that matches <paramref name="predicate"/>.</summary>
    public (PunchEvent Event, string Text) WaitForEvent(Func<PunchEvent, bool> predicate)
    {
        WaitUntil(() => recordedEvents.Any(recorded => predicate(recorded.Event)));
        var index = recordedEvents.FindIndex(recorded => predicate(recorded.Event));
        var found = recordedEvents[index];
        recordedEvents.RemoveAt(index);
        return found;
    }

    public (PunchEvent Event, string Text) WaitForEvent(Operation source, EventType type) => WaitForEvent(e => e.Source == source && e.Type == type);

    public Connection WaitForAccepted(Listener listener) => (Connection)WaitForEvent(e => e.Other == listener && e.Type == EventType.Connected).Event.Source;

    public void Dispose() => pollers.ForEach(poller => poller.Dispose());

    private T Track<T>(T poller) where T : Poller
    {
        pollers.Add(poller);
        return poller;
    }
}
