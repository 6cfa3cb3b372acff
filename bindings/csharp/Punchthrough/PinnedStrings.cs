using System.Runtime.InteropServices;

namespace Punchthrough;

/// <summary>Keeps the strings of a native struct valid until it is disposed.</summary>
internal sealed unsafe class PinnedStrings : IDisposable
{
    private readonly List<GCHandle> pins = [];

    public byte* Pin(string? text)
    {
        if (text == null)
        {
            return null;
        }
        pins.Add(GCHandle.Alloc(Utf8.Encode(text), GCHandleType.Pinned));
        return (byte*)pins[^1].AddrOfPinnedObject();
    }

    public void Dispose() => pins.ForEach(pin => pin.Free());
}
