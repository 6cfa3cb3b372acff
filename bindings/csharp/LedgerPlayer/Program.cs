// Usage: LedgerPlayer URL CODE. The C# player of the ledger game in test/natlab/session_program_test.go.
// Three threads allocate throughout, so the garbage collector stops the thread that calls libpunch.
using System.Runtime.InteropServices;
using Punchthrough;

const int TicksPerSnapshot = 6, MinimumCount = 120;

for (var index = 0; index < 3; index++)
{
    new Thread(AllocateForever) { IsBackground = true }.Start();
}

using var client = new Client(args[0]);
var joining = client.JoinAsync(args[1]);

// The state starts with each member's count of applied messages. The Go players verify the rest.
byte[] state = [];
uint sentCount = 0;
for (var tick = 0; ; tick++)
{
    foreach (var e in client.Poll())
    {
        HandleEvent(e);
    }
    if (joining.IsCompleted)
    {
        RunTick(await joining, tick);
    }
    Thread.Sleep(16);
}

void RunTick(Session session, int tick)
{
    sentCount++;
    RequireSuccess(session.SendToHost(BitConverter.GetBytes(sentCount), Channel.Reliable));
    if (sentCount == MinimumCount)
    {
        Console.WriteLine("settled");
    }
    if (session.IsHost)
    {
        RequireSuccess(session.SendToAll(new byte[100], Channel.Unreliable));
        if (tick % TicksPerSnapshot == 0)
        {
            RequireSuccess(session.PublishState(state));
        }
    }
}

void HandleEvent(PunchEvent e)
{
    var session = (Session)e.Source;
    switch (e.Type)
    {
        case EventType.HostChanged when e.Member == session.Me:
            state = e.Data.ToArray();
            Console.WriteLine($"restored {state.Length}");
            break;
        case EventType.Message when e.Flags.HasFlag(EventFlags.ToHost):
            ApplyMessage(e.Member, BitConverter.ToUInt32(e.Data), e.Member == session.Me);
            break;
        case EventType.MessagesLost or EventType.Ended:
            Console.WriteLine($"fault: {e.Type} {e.GetText()}");
            break;
    }
}

void ApplyMessage(uint member, uint number, bool isOwn)
{
    var appliedCount = ++MemoryMarshal.Cast<byte, uint>(state.AsSpan())[(int)member];
    if (number != appliedCount)
    {
        Console.WriteLine($"fault: message {number} from member {member}; expected {appliedCount}");
    }
    if (!isOwn && number == MinimumCount)
    {
        Console.WriteLine($"collections {GC.CollectionCount(0)}");
        Console.WriteLine($"served {member}");
    }
}

static void RequireSuccess(ErrorCode code)
{
    if (code != ErrorCode.Ok)
    {
        Console.WriteLine($"fault: {code}");
    }
}

static void AllocateForever()
{
    var retained = new byte[1000][];
    while (true)
    {
        for (var index = 0; index < retained.Length; index++)
        {
            retained[index] = new byte[200];
        }
        Thread.Sleep(1); // leaves processor time for the other players
    }
}
