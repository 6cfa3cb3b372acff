namespace Punchthrough.Tests;

internal static class LifetimeTests
{
    public static void DisposingEndpointClosesItsOperations(Fixture fixture)
    {
        var (host, hostEnd, joinerEnd) = fixture.Connect();
        var pending = host.HostAsync();
        host.Dispose();
        host.Dispose();
        Assert.Throws<OperationCanceledException>(() => fixture.WaitFor(pending));
        Assert.Equal((false, false, false), (host.IsOpen, hostEnd.IsOpen, host.Poll().MoveNext()));
        Assert.FailsWith(ErrorCode.Handle, () => hostEnd.Send([], Channel.Reliable));
        Assert.Equal(ErrorCode.Closed, fixture.WaitForEvent(joinerEnd, EventType.Ended).Event.Error);
    }

    public static void FailedJoinFaultsItsTask(Fixture fixture) =>
        Assert.FailsWith(ErrorCode.UnknownCode, () => fixture.WaitFor(fixture.OpenClient().JoinAsync("K7QD-4MZX")));

    public static void CancellationLeavesTheSession(Fixture fixture)
    {
        var host = fixture.WaitFor(fixture.OpenClient().HostAsync());
        using var unpolled = new Client(Fixture.ServerUrl, new Config { NoPortMapping = true });
        using var cancellation = new CancellationTokenSource();
        var joining = unpolled.JoinAsync(host.Code!, null, cancellation.Token);
        fixture.WaitUntil(() => host.Lobby.GetMemberIds().Count == 2);
        cancellation.Cancel();
        Assert.Equal(cancellation.Token, Assert.Throws<OperationCanceledException>(() => fixture.WaitFor(joining)).CancellationToken);
        Assert.Equal(ErrorCode.Left, fixture.WaitForEvent(host, EventType.MemberLeft).Event.Error);
    }

    public static void CancellationAfterCompletionHasNoEffect(Fixture fixture)
    {
        using var cancellation = new CancellationTokenSource();
        var session = fixture.WaitFor(fixture.OpenClient().HostAsync(null, cancellation.Token));
        cancellation.Cancel();
        Assert.Equal(true, session.IsOpen);
    }

    public static void TasksCompleteWhileAnotherThreadPolls(Fixture fixture)
    {
        var client = fixture.OpenClient();
        var searching = Task.WhenAll(Enumerable.Range(0, 4).Select(_ => Task.Run(() => client.SearchAsync())));
        Assert.Equal(4, fixture.WaitFor(searching).Distinct().Count());
    }

    public static void ShutdownClosesEverythingAndAllowsReopening(Fixture fixture)
    {
        var (host, guest, _) = fixture.StartSession();
        Punch.Shutdown();
        Assert.Equal((false, false), (host.IsOpen, guest.IsOpen));
        Assert.Equal(true, fixture.WaitFor(fixture.OpenClient().HostAsync()).IsOpen);
    }

    // Only Mono has application domains. The runner reports .NET's PlatformNotSupportedException as a skip.
    public static void DomainUnloadLeavesTheSession(Fixture fixture)
    {
        var domain = AppDomain.CreateDomain("game");
        var host = fixture.WaitFor(fixture.OpenClient().HostAsync());
        domain.ExecuteAssembly(typeof(Fixture).Assembly.Location, [Fixture.ServerUrl, host.Code!]);
        fixture.WaitUntil(() => host.Lobby.GetMemberIds().Count == 2);
        AppDomain.Unload(domain);
        Assert.Equal(ErrorCode.Left, fixture.WaitForEvent(host, EventType.MemberLeft).Event.Error);
    }
}
