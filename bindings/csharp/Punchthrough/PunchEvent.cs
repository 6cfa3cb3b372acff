using System.Runtime.InteropServices;
using System.Text;

namespace Punchthrough;

/// <summary>An event. punch.h lists the fields that each <see cref="EventType"/> sets.</summary>
public readonly struct PunchEvent
{
    private readonly punch_event native;
    private readonly int dataOffset;
    private readonly long generation;

    internal PunchEvent(in punch_event native, Operation source, Operation? other, int dataOffset)
    {
        this.native = native;
        this.dataOffset = dataOffset;
        generation = source.Owner.Events.Generation;
        Source = source;
        Other = other;
    }

    /// <summary>What happened.</summary>
    public EventType Type => (EventType)native.type;

    /// <summary>The connection, listener, knock, session or search that it happened to.</summary>
    public Operation Source { get; }

    /// <summary>The open listener of an accepted connection, or the session that a party has moved to.</summary>
    public Operation? Other { get; }

    /// <summary>A message's channel.</summary>
    public Channel Channel => (Channel)native.channel;

    /// <summary>The ID of the sender, of the new host, or of the member that the event concerns.</summary>
    public uint Member => native.member;

    /// <summary>Attributes of a message or an outcome.</summary>
    public EventFlags Flags => (EventFlags)native.flags;

    /// <summary>Why the source ended, the member left or the change was rejected.</summary>
    public ErrorCode Error => (ErrorCode)native.error;

    /// <summary>The number of the round.</summary>
    public int Round => (int)native.round;

    /// <summary>A number that depends on the type, such as the epoch or the <see cref="PathKind"/>.</summary>
    public long Value => native.value;

    /// <summary>Identifies a file within its session, for <see cref="Session.Files"/>.</summary>
    public uint Transfer => native.transfer;

    /// <summary>The size of the file in bytes. For <see cref="EventType.TransferProgress"/>, <see cref="Value"/> of them have arrived.</summary>
    public long Total => native.total;

    /// <summary>For <see cref="EventType.TransferEnded"/>, how many members the file is still on its way to.</summary>
    public int Remaining => (int)native.remaining;

    /// <summary>The message, state or text. It is valid until the next event is polled.</summary>
    public ReadOnlySpan<byte> Data => Source.Owner.Events.GetData(generation, dataOffset, (int)native.length);

    /// <summary>For <see cref="EventType.AllLoaded"/>, <see cref="Data"/> as the IDs of the members who are late.</summary>
    public ReadOnlySpan<uint> LateMembers => MemoryMarshal.Cast<byte, uint>(Data);

    /// <summary>Decodes <see cref="Data"/> as UTF-8. It may come from another player, so escape it for display.</summary>
    public string GetText() => Encoding.UTF8.GetString(Data);
}
