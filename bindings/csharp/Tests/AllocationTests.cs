namespace Punchthrough.Tests;

internal static class AllocationTests
{
    private static readonly byte[] Payload = new byte[100];

    public static void MeasurementDetectsAllocation(Fixture _) => Assert.Equal(true, MeasureAllocatedBytes(() => GC.KeepAlive(new byte[1])) > 0);

    public static void ConnectionMessagesDoNotAllocate(Fixture fixture)
    {
        var (host, _, joinerEnd) = fixture.Connect();
        var batch = new MessageBatch();
        Assert.Equal(0, MeasureAllocatedBytes(() =>
        {
            joinerEnd.Send(Payload, Channel.Reliable);
            ReceiveMessages(host.Poll(), 1);
            batch.Add(joinerEnd, Payload, Channel.Reliable);
            batch.Add(joinerEnd, Payload, Channel.Reliable);
            batch.Send();
            ReceiveMessages(host.PollInBatches(), 2);
        }));
    }

    public static void SessionMessagesDoNotAllocate(Fixture fixture)
    {
        var (host, guest, hostClient) = fixture.StartSession(new SessionOptions { Teams = { new Team("red") } });
        host.Lobby.SetTeam("red");
        fixture.WaitUntil(() => guest.Lobby.GetMember(host.Me)!.Team == "red");
        var batch = new MessageBatch();
        Assert.Equal(0, MeasureAllocatedBytes(() =>
        {
            guest.SendToHost(Payload, Channel.Reliable);
            guest.SendTo(host.Me, Payload, Channel.Reliable);
            guest.SendToTeam("red", Payload, Channel.Reliable);
            guest.SendToAll(Payload, Channel.Reliable);
            batch.AddToTeam(guest, "red", Payload, Channel.Reliable);
            batch.Send();
            ReceiveMessages(hostClient.Poll(), 5);
            host.PublishState(Payload);
        }));
    }

    /// <summary>Returns the bytes that 100 calls of <paramref name="runFrame"/> allocate, after a first call.</summary>
    private static long MeasureAllocatedBytes(Action runFrame)
    {
        runFrame();
        var initialBytes = GC.GetAllocatedBytesForCurrentThread();
        for (var frame = 0; frame < 100; frame++)
        {
            runFrame();
        }
        return GC.GetAllocatedBytesForCurrentThread() - initialBytes;
    }

    private static void ReceiveMessages(EventEnumerator events, int remainingCount)
    {
        for (var attempt = 0; remainingCount > 0 && attempt < 30_000; attempt++)
        {
            Thread.Sleep(1);
            foreach (var e in events)
            {
                remainingCount -= e.Type == EventType.Message && e.Data.SequenceEqual(Payload) ? 1 : 0;
            }
        }
        Assert.Equal(0, remainingCount);
    }
}
