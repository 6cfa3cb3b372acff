// Usage: Tests URL runs every test against the server at URL.
//        Tests --layout prints C assertions of the native structs' layouts.
//        Tests URL CODE joins a session and returns without closing it.
using System.Reflection;
using System.Runtime.InteropServices;
using Punchthrough;
using Punchthrough.Tests;

if (args[0] == "--layout")
{
    PrintLayoutAssertions();
    return 0;
}
Fixture.ServerUrl = args[0];
if (args.Length > 1)
{
    var abandoned = new Fixture();
    abandoned.WaitFor(abandoned.OpenClient().JoinAsync(args[1]));
    return 0;
}

var failureCount = 0;
foreach (var test in new[] { typeof(ConnectionTests), typeof(SessionTests), typeof(SessionTunnelTests), typeof(FileTransferTests), typeof(LifetimeTests), typeof(AllocationTests) }
    .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static)))
{
    using var fixture = new Fixture();
    try
    {
        test.Invoke(null, [fixture]);
        Console.WriteLine($"PASS {test.Name}");
    }
    catch (TargetInvocationException failure)
    {
        var isSkipped = failure.InnerException is PlatformNotSupportedException;
        Console.WriteLine(isSkipped ? $"SKIP {test.Name}" : $"FAIL {test.Name}: {failure.InnerException}");
        failureCount += isSkipped ? 0 : 1;
    }
}
return failureCount;

static void PrintLayoutAssertions()
{
    foreach (var type in typeof(Punch).Assembly.GetTypes().Where(type => type.Name.StartsWith("punch_", StringComparison.Ordinal)))
    {
        Console.WriteLine($"static_assert(sizeof({type.Name}) == {Marshal.SizeOf(type)}, \"size\");");
        foreach (var field in type.GetFields())
        {
            Console.WriteLine($"static_assert(offsetof({type.Name}, {field.Name}) == {Marshal.OffsetOf(type, field.Name)}, \"offset\");");
        }
    }
}
