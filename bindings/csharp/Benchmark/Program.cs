// Usage: Benchmark URL IN_SESSION singly|batches. The C# counterpart of bench/libpunch/c/player.c: it answers
// each workload on standard input with the CPU time in nanoseconds and the number of messages delivered.
// The line "poll COUNT" measures COUNT empty polls instead.
using Punchthrough;

var isSession = args[1] == "true";
var isBatched = args[2] == "batches";
using Poller receiver = isSession ? new Client(args[0]) : new Endpoint(args[0]);
using Poller sender = isSession ? new Client(args[0]) : new Endpoint(args[0]);
var session = (sender as Client)?.Host();
Connection? connection = null;
var payload = new byte[Limits.MaxReliable];
var batch = new MessageBatch();
ConnectDirectly();

while (Console.ReadLine()?.Split(' ') is { } words)
{
    var isPoll = words[0] == "poll";
    var numbers = Array.ConvertAll(isPoll ? words[1..] : words, int.Parse);
    var startTime = Environment.CpuUsage.TotalTime;
    var count = isPoll ? RunEmptyPolls(numbers[0]) : RunFrames(numbers[0], numbers[1], numbers[2], (Channel)numbers[3], numbers[4]);
    Console.WriteLine($"{(Environment.CpuUsage.TotalTime - startTime).TotalNanoseconds:F0} {count}");
}

void ConnectDirectly()
{
    if (session != null)
    {
        WaitUntil(() => session.Code != null);
        var guest = ((Client)receiver).Join(session.Code!);
        WaitUntil(() => guest.Me != 0 && session.GetStats(guest.Me)?.Path == PathKind.Direct);
    }
    else
    {
        var listener = ((Endpoint)receiver).Host();
        WaitUntil(() => listener.Code != null);
        var joining = ((Endpoint)sender).JoinAsync(listener.Code!);
        WaitUntil(() => joining.IsCompleted && joining.Result.GetStats().Path == PathKind.Direct);
        connection = joining.Result;
    }
}

void WaitUntil(Func<bool> condition)
{
    while (!condition())
    {
        CountMessages(sender.Poll(), 0);
        CountMessages(receiver.Poll(), 0);
        Thread.Sleep(1);
    }
}

int RunEmptyPolls(int pollCount)
{
    for (var index = 0; index < pollCount; index++)
    {
        CountMessages(receiver.Poll(), 0);
    }
    return pollCount;
}

int RunFrames(int frameCount, int burst, int size, Channel channel, int pauseMicroseconds)
{
    var deliveredCount = 0;
    for (var frame = 0; frame < frameCount; frame++)
    {
        for (var index = 0; index < burst; index++)
        {
            QueueMessage(payload.AsSpan(0, size), channel);
        }
        batch.Send();
        batch.Clear();
        Thread.Sleep(pauseMicroseconds / 1000);
        deliveredCount += CountMessages(isBatched ? receiver.PollInBatches() : receiver.Poll(), size);
    }
    return deliveredCount;
}

void QueueMessage(ReadOnlySpan<byte> data, Channel channel)
{
    if (!isBatched)
    {
        _ = session?.SendToAll(data, channel) ?? connection!.Send(data, channel);
    }
    else if (session != null)
    {
        batch.AddToAll(session, data, channel);
    }
    else
    {
        batch.Add(connection!, data, channel);
    }
}

static int CountMessages(EventEnumerator events, int size)
{
    var messageCount = 0;
    foreach (var e in events)
    {
        if (e.Type == EventType.Ended)
        {
            throw new IOException(e.GetText());
        }
        messageCount += e.Type == EventType.Message && e.Data.Length == size ? 1 : 0;
    }
    return messageCount;
}
