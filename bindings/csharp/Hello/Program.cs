// Usage: Hello URL [CODE]. Hosts, or joins CODE, and exchanges a message with the peer.
using System;
using System.Text;
using System.Text.RegularExpressions;
using System.Threading;
using Punchthrough;

using var endpoint = new Endpoint(args[0], new Config { Game = "hello" });
if (args.Length > 1)
{
    endpoint.Join(args[1]);
}
else
{
    endpoint.Host();
}

while (true)
{
    foreach (var e in endpoint.Poll())
    {
        switch (e.Type)
        {
            case EventType.Hosting:
                Console.WriteLine($"join with {e.GetText()}");
                break;
            case EventType.Connected:
                ((Connection)e.Source).Send(Encoding.UTF8.GetBytes("hello"), Channel.Reliable);
                break;
            case EventType.Message:
                Console.WriteLine($"the peer says \"{GetPrintableText(e)}\"");
                return 0;
            case EventType.Ended:
                Console.Error.WriteLine(GetPrintableText(e));
                return 1;
        }
    }
    Thread.Sleep(16);
}

static string GetPrintableText(PunchEvent e) => Regex.Replace(e.GetText(), @"\p{C}", "?");
