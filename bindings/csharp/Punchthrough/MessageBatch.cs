namespace Punchthrough;

/// <summary>
/// Copies of messages that are sent in one native call, in as few packets as possible. It holds up to 65,536
/// messages and 64 MiB. Reuse it: once grown, it does not allocate. It is not thread-safe.
/// </summary>
public sealed unsafe class MessageBatch
{
    private const int MaxCount = 1 << 16, MaxSize = 1 << 26;

    private punch_message[] messages = new punch_message[16];

    /// <summary>Each message's data, followed by its NUL-terminated team if it has one.</summary>
    private byte[] content = new byte[1024];
    private int contentSize;

    /// <summary>The number of unsent messages.</summary>
    public int Count { get; private set; }

    /// <summary>Adds a message for <see cref="Connection.Send"/>.</summary>
    public void Add(Connection connection, ReadOnlySpan<byte> data, Channel channel) => AddMessage(connection, default, data, channel);

    /// <summary>Adds a message for <see cref="Session.SendToHost"/>.</summary>
    public void AddToHost(Session session, ReadOnlySpan<byte> data, Channel channel) => AddMessage(session, Recipient.Host, data, channel);

    /// <summary>Adds a message for <see cref="Session.SendToAll"/>.</summary>
    public void AddToAll(Session session, ReadOnlySpan<byte> data, Channel channel) => AddMessage(session, Recipient.All, data, channel);

    /// <summary>Adds a message for <see cref="Session.SendTo"/>.</summary>
    public void AddTo(Session session, uint member, ReadOnlySpan<byte> data, Channel channel) =>
        AddMessage(session, Recipient.Member, data, channel, member);

    /// <summary>Adds a message for <see cref="Session.SendToTeam"/>.</summary>
    public void AddToTeam(Session session, string team, ReadOnlySpan<byte> data, Channel channel) =>
        AddMessage(session, Recipient.Team, data, channel, team: team ?? throw new ArgumentNullException(nameof(team)));

    /// <summary>
    /// Sends and removes the messages in order. If one fails, it returns or throws as <see cref="Connection.Send"/>
    /// does, and that message is then the first: send again later, or call <see cref="RemoveFirst"/>.
    /// </summary>
    public ErrorCode Send()
    {
        while (Count > 0)
        {
            var result = SendPrefix();
            if (result < 0)
            {
                return Results.CheckSend(result);
            }
            RemovePrefix(result);
        }
        return ErrorCode.Ok;
    }

    /// <summary>Discards the first message, if there is one.</summary>
    public void RemoveFirst() => RemovePrefix(Math.Min(1, Count));

    /// <summary>Discards every message.</summary>
    public void Clear() => RemovePrefix(Count);

    private static void Grow<T>(ref T[] array, int length, int maxLength)
    {
        if (length > maxLength)
        {
            throw new InvalidOperationException($"A batch holds at most {MaxCount} messages and {MaxSize} bytes. Send or clear it.");
        }
        if (length > array.Length)
        {
            Array.Resize(ref array, Math.Min(2 * length, maxLength));
        }
    }

    private void AddMessage(Operation via, Recipient recipient, ReadOnlySpan<byte> data, Channel channel, uint member = 0, string? team = null)
    {
        var endOffset = checked(contentSize + data.Length + (team == null ? 0 : Utf8.GetSize(team)));
        Grow(ref content, endOffset, MaxSize);
        Grow(ref messages, Count + 1, MaxCount);
        data.CopyTo(content.AsSpan(contentSize));
        if (team != null)
        {
            Utf8.Write(team, content.AsSpan(contentSize + data.Length));
        }
        messages[Count] = new punch_message
        {
            size = (uint)sizeof(punch_message),
            via = via.Id,
            length = (uint)data.Length,
            channel = (uint)channel,
            to = (int)recipient,
            member = member,
        };
        Count++;
        contentSize = endOffset;
    }

    /// <summary>Returns the offset in <see cref="content"/> that follows a message which starts at <paramref name="offset"/>.</summary>
    private int SkipMessage(in punch_message native, int offset)
    {
        offset += (int)native.length;
        return native.to == (int)Recipient.Team ? Array.IndexOf(content, (byte)0, offset) + 1 : offset;
    }

    private int SendPrefix()
    {
        fixed (punch_message* first = messages)
        fixed (byte* start = content)
        {
            for (int index = 0, offset = 0; index < Count; index++)
            {
                ref var native = ref first[index];
                native.data = start + offset;
                native.team = native.to == (int)Recipient.Team ? start + offset + native.length : null;
                offset = SkipMessage(native, offset);
            }
            return punch_send_many(first, (uint)Count);
        }
    }

    private void RemovePrefix(int messageCount)
    {
        var size = 0;
        for (var index = 0; index < messageCount; index++)
        {
            size = SkipMessage(messages[index], size);
        }
        Count -= messageCount;
        contentSize -= size;
        Array.Copy(messages, messageCount, messages, 0, Count);
        Array.Copy(content, size, content, 0, contentSize);
    }
}
