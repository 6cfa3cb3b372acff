// Usage: Program SERVER_URL allocate|throw. Calls libpunch from threads that allocate, and optionally
// throw, while the garbage collector stops them with signals. Exits with 0 if the process survives.
using System.Runtime.InteropServices;

[DllImport("punch")] static extern int punch_endpoint_open(string url, IntPtr config, out int endpoint);
[DllImport("punch")] static extern int punch_key(int endpoint, [Out] byte[] buffer, int capacity);

if (punch_endpoint_open(args[0], IntPtr.Zero, out var endpoint) != 0) throw new Exception("punch_endpoint_open failed");

void CallLibrary() {
    var length = punch_key(endpoint, new byte[56], 56);
    if (length != 52) throw new Exception($"punch_key returned {length}; expected 52");
}

// The runtime turns SIGSEGV and SIGFPE into these exceptions.
void CatchHardwareExceptions() {
    try { Faults.Sink = Faults.Null.Length; throw new Exception("no NullReferenceException"); } catch (NullReferenceException) { }
    try { Faults.Sink = Faults.Sink / Faults.Zero; throw new Exception("no DivideByZeroException"); } catch (DivideByZeroException) { }
}

void AllocateAndCall() {
    var retained = new object[1000];
    for (var i = 0; i < 200_000; i++) {
        retained[i % retained.Length] = new byte[200];
        if (i % 50 == 0) CallLibrary();
        if (args[1] == "throw" && i % 20_000 == 0) CatchHardwareExceptions();
    }
}

// New threads in each round, since a thread's first call differs from the rest.
while (GC.CollectionCount(0) < 300) {
    var threads = Enumerable.Range(0, 4).Select(_ => new Thread(AllocateAndCall)).ToList();
    threads.ForEach(thread => thread.Start());
    System.Diagnostics.Process.Start("true").WaitForExit(); // SIGCHLD, with a handler installed after loading
    threads.ForEach(thread => thread.Join());
}

static class Faults {
    public static volatile string Null = null;
    public static volatile int Zero = 0, Sink;
}
