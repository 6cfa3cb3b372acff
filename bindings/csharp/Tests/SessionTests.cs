namespace Punchthrough.Tests;

internal static class SessionTests
{
    public static void LobbyReflectsOptionsAndChanges(Fixture fixture)
    {
        var (host, guest, _) = fixture.StartSession(new SessionOptions
        {
            Name = "Friday",
            MaxPlayers = 5,
            Properties = { ["map"] = "a=b" },
            Teams = { new Team("red", 2), new Team("blue") },
        });
        var info = guest.Lobby.GetInfo();
        Assert.Equal(("Friday", 5, host.Me, host.Code), (info.Name, info.MaxPlayers, info.Host, info.Code));
        Assert.SequenceEqual([("red", 2), ("blue", 0)], guest.Lobby.GetTeams().Select(team => (team.Name, team.MaxPlayers)));
        Assert.SequenceEqual([host.Me, guest.Me], guest.Lobby.GetMemberIds());
        Assert.SequenceEqual(["map"], guest.Lobby.GetPropertyKeys());
        Assert.Equal(("a=b", null, "3"), (guest.Lobby.GetProperty("map"), guest.Lobby.GetProperty("mode"), host.Lobby.GetProperty("skin", guest.Me)));
        Assert.FailsWith(ErrorCode.NotHost, () => guest.Lobby.SetName("mine"));

        guest.Lobby.SetTeam("blue");
        guest.Lobby.SetReady(true);
        fixture.WaitUntil(() => host.Lobby.GetMember(guest.Me) is { IsReady: true, Team: "blue", Name: "Zoë 🎲" });
        var key = host.Lobby.GetMember(guest.Me)!.Key;
        host.Lobby.Ban(guest.Me);
        Assert.Equal(ErrorCode.Banned, fixture.WaitForEvent(guest, EventType.Ended).Event.Error);
        fixture.WaitUntil(() => host.Lobby.GetBannedKeys().Contains(key));
        Assert.Equal((false, null), (guest.IsOpen, host.Lobby.GetMember(999)));
    }

    public static void RoundEndsWithVerifiableResult(Fixture fixture)
    {
        var (host, guest, _) = fixture.StartSession();
        host.Lobby.StartRound();
        Assert.Equal(1, fixture.WaitForEvent(guest, EventType.Started).Event.Round);
        fixture.WaitForEvent(host, EventType.Started);
        Assert.Equal((2, true), (guest.Lobby.GetRoster().Count, guest.Clock > TimeSpan.Zero));
        host.Lobby.ReportOutcome("draw");
        guest.Lobby.ReportOutcome("draw");
        Assert.Equal("draw", fixture.WaitForEvent(guest, EventType.Decided).Text);
        Assert.Equal(true, Punch.VerifyResult(Fixture.ServerUrl, guest.GetSignedResult()).Contains("draw"));
    }

    public static void SearchAndQuickMatchApplyFilters(Fixture fixture)
    {
        var host = fixture.WaitFor(fixture.OpenClient(isIsolated: true).HostAsync(new SessionOptions { IsPublic = true, Properties = { ["skill"] = "4" } }));
        var client = fixture.OpenClient(isIsolated: true);
        using var matching = fixture.WaitFor(client.SearchAsync(new SearchQuery { Filters = { "skill>=3" } }));
        using var empty = fixture.WaitFor(client.SearchAsync(new SearchQuery { Filters = { "skill>=3", "skill<4" } }));
        Assert.Equal((host.Code, "4", 1), (matching.GetListings().Single().Code, matching.GetProperty(0, "skill"), matching.TotalCount));
        Assert.Equal(0, empty.GetListings().Count);
        Assert.Equal(host.Code, fixture.WaitFor(client.QuickMatchAsync(["skill>=3"])).Code);
    }

    public static void InviteAndPingLeadToSession(Fixture fixture)
    {
        var host = fixture.WaitFor(fixture.OpenClient(isIsolated: true).HostAsync(new SessionOptions { IsPublic = true }));
        var client = fixture.OpenClient(isIsolated: true);
        using var search = fixture.WaitFor(client.SearchAsync(new SearchQuery { Order = SearchOrder.Ping, MaxPing = TimeSpan.FromMinutes(1) }));
        Assert.Equal(true, search.GetListings().Single().Ping > TimeSpan.Zero);
        var pasted = $"join {host.GetInvite()}, please";
        var invite = SessionInvite.Parse(pasted);
        Assert.Equal((Fixture.ServerUrl, host.Code), (invite.ServerUrl, invite.Code));
        Assert.Equal(host.Code, fixture.WaitFor(client.JoinAsync(pasted)).Code);
    }

    public static void OwnerStaysUntilItTransfersOwnership(Fixture fixture)
    {
        var (creator, guest, _) = fixture.StartSession();
        creator.Lobby.HandOver(guest.Me);
        fixture.WaitUntil(() => guest.IsHost);
        Assert.Equal((true, false), (creator.IsOwner, guest.IsOwner));
        Assert.FailsWith(ErrorCode.NotHost, () => guest.Lobby.Kick(creator.Me));
        creator.Lobby.TransferOwnership(guest.Me);
        Assert.Equal(guest.Me, fixture.WaitForEvent(guest, EventType.OwnerChanged).Event.Member);
    }

    public static void PartyMembersReceiveTheNewSession(Fixture fixture)
    {
        var (party, follower, leader) = fixture.StartSession();
        var game = fixture.WaitFor(leader.HostAsync(new SessionOptions { Party = party }));
        var followed = (Session)fixture.WaitForEvent(follower, EventType.PartyMoved).Event.Other!;
        Assert.Equal(game.Code, fixture.WaitForEvent(followed, EventType.Joined).Text);
    }

    public static void NextHostReceivesPublishedState(Fixture fixture)
    {
        var (host, guest, _) = fixture.StartSession();
        Assert.Equal(ErrorCode.Ok, host.PublishState("score 3"u8));
        fixture.WaitUntil(() => host.Lobby.GetStandbyIds().Contains(guest.Me));
        host.Dispose();
        Assert.Equal("score 3", fixture.WaitForEvent(e => e.Source == guest && e.Type == EventType.HostChanged && e.Member == guest.Me).Text);
        Assert.Equal((true, false), (guest.IsHost, host.IsHost));
    }

    public static void BatchAddressesEveryKindOfRecipient(Fixture fixture)
    {
        var (host, guest, _) = fixture.StartSession(new SessionOptions { Teams = { new Team("röd"), new Team("blue") } });
        guest.Lobby.SetTeam("röd");
        fixture.WaitUntil(() => host.Lobby.GetMember(guest.Me)!.Team == "röd");
        var batch = new MessageBatch();
        batch.AddToTeam(host, "blue", "other team"u8, Channel.Reliable);
        batch.AddToTeam(host, "röd", "team"u8, Channel.Reliable);
        batch.AddTo(host, guest.Me, "member"u8, Channel.Reliable);
        batch.AddToHost(host, "host"u8, Channel.Reliable);
        batch.AddToAll(host, "all"u8, Channel.Reliable);
        Assert.Equal(ErrorCode.Ok, batch.Send());
        Assert.SequenceEqual(["team", "member", "all"], Enumerable.Range(0, 3).Select(_ => fixture.WaitForEvent(guest, EventType.Message).Text));
        Assert.Equal("host", fixture.WaitForEvent(host, EventType.Message).Text);
    }

    public static void InterruptedBatchBlocksPublishingAndLosesNothing(Fixture fixture)
    {
        var (host, _, hostClient) = fixture.StartSession();
        host.SendToHost("first"u8, Channel.Reliable);
        host.SendToHost("second"u8, Channel.Reliable);
        var events = hostClient.PollInBatches();
        Fixture.SpinUntil(() => events.MoveNext() && events.Current.Type == EventType.Message);
        Assert.Equal("first", events.Current.GetText());
        Assert.Throws<InvalidOperationException>(() => host.PublishState("first"u8));
        GC.Collect();
        Assert.Equal("second", fixture.WaitForEvent(host, EventType.Message).Text);
        Assert.Equal(ErrorCode.Ok, host.PublishState("first second"u8));
    }
}
