using System.Buffers;
using System.Runtime.InteropServices;

namespace Punchthrough;

/// <summary>
/// This player's membership of a session; closing it leaves. The send methods return and throw as
/// <see cref="Connection.Send"/> does. Queries may be ahead of the events that have been polled.
/// </summary>
public sealed unsafe class Session : Operation
{
    internal Session(Poller owner, uint id) : base(owner, id, EventType.Joined)
    {
        Lobby = new Lobby(this);
        Files = new FileTransfers(this);
    }

    /// <summary>Transfers of large files between members.</summary>
    public FileTransfers Files { get; }

    /// <summary>The members, teams, properties and settings.</summary>
    public Lobby Lobby { get; }

    /// <summary>The code that players join with, or null before <see cref="EventType.Joined"/>.</summary>
    public string? Code { get; private set; }

    /// <summary>This player's member ID, or 0 before <see cref="EventType.Joined"/>.</summary>
    public uint Me { get; private set; }

    /// <summary>Whether this player is the host. After a migration, it is true once <see cref="EventType.HostChanged"/> is polled.</summary>
    public bool IsHost => Me != 0 && IsOpen && Results.Check(punch_session_is_host(Id)) != 0;

    /// <summary>Whether this player is the <see cref="SessionInfo.Owner"/>.</summary>
    public bool IsOwner => Me != 0 && IsOpen && Lobby.GetInfo().Owner == Me;

    /// <summary>The time since the session was created, which all members share.</summary>
    public TimeSpan Clock => Results.CheckMicroseconds(punch_session_clock(Id));

    /// <summary>On the host, how much older the slowest standby's state is than the latest published.</summary>
    public TimeSpan StandbyLag => Results.CheckMicroseconds(punch_session_standby_lag(Id));

    /// <summary>The position in an overloaded server's admission queue, from 1, or 0 if not queued.</summary>
    public int QueuePosition => Results.Check(punch_queue_position(Id));

    /// <summary>Sends to the host, even if that is this player. A reliable message reaches the state exactly once, across migrations.</summary>
    public ErrorCode SendToHost(ReadOnlySpan<byte> data, Channel channel)
    {
        fixed (byte* start = &MemoryMarshal.GetReference(data))
        {
            return Results.CheckSend(punch_session_send_to_host(Id, start, (uint)data.Length, (uint)channel));
        }
    }

    /// <summary>Sends to one <paramref name="member"/>.</summary>
    public ErrorCode SendTo(uint member, ReadOnlySpan<byte> data, Channel channel)
    {
        fixed (byte* start = &MemoryMarshal.GetReference(data))
        {
            return Results.CheckSend(punch_session_send_to(Id, member, start, (uint)data.Length, (uint)channel));
        }
    }

    /// <summary>Sends to every other member of <paramref name="team"/>.</summary>
    public ErrorCode SendToTeam(string team, ReadOnlySpan<byte> data, Channel channel)
    {
        var encodedTeam = ArrayPool<byte>.Shared.Rent(Utf8.GetSize(team ?? throw new ArgumentNullException(nameof(team))));
        Utf8.Write(team, encodedTeam);
        fixed (byte* start = &MemoryMarshal.GetReference(data))
        {
            var result = punch_session_send_to_team(Id, encodedTeam, start, (uint)data.Length, (uint)channel);
            ArrayPool<byte>.Shared.Return(encodedTeam);
            return Results.CheckSend(result);
        }
    }

    /// <summary>Sends to every other member.</summary>
    public ErrorCode SendToAll(ReadOnlySpan<byte> data, Channel channel)
    {
        fixed (byte* start = &MemoryMarshal.GetReference(data))
        {
            return Results.CheckSend(punch_session_send_to_all(Id, start, (uint)data.Length, (uint)channel));
        }
    }

    /// <summary>
    /// Gives the next host and late joiners the game's <paramref name="state"/>, which must reflect exactly the messages
    /// polled so far. Call it on the polling thread, a few times a second.
    /// </summary>
    /// <returns>As <see cref="Connection.Send"/>, or <see cref="ErrorCode.NotHost"/>.</returns>
    /// <exception cref="InvalidOperationException"><see cref="Poller.PollInBatches"/> has unread events of this session.</exception>
    public ErrorCode PublishState(ReadOnlySpan<byte> state)
    {
        if (Owner.Events.HasUnreadEvent(this))
        {
            throw new InvalidOperationException("The state lacks messages that PollInBatches has fetched. Finish the enumeration before PublishState.");
        }
        fixed (byte* start = &MemoryMarshal.GetReference(state))
        {
            return Results.CheckSend(punch_session_publish_state(Id, start, (uint)state.Length));
        }
    }

    /// <summary>Adds a tunnel for the game's own transport, after <see cref="EventType.Joined"/>. It ends with the session.</summary>
    public SessionTunnel AttachTunnel() => new(this);

    /// <summary>Returns the text that names the server and the session. <see cref="Client.Join"/> accepts it in place of a code.</summary>
    public string GetInvite() => Utf8.Read(Limits.UrlSize, (buffer, capacity) => punch_session_invite(Id, buffer, capacity));

    /// <summary>Returns the statistics of the connection to <paramref name="member"/>, or null if there is none.</summary>
    public ConnectionStats? GetStats(uint member)
    {
        var native = new punch_stats { size = (uint)sizeof(punch_stats) };
        return Results.CheckFound(punch_session_stats(Id, member, &native)) ? new ConnectionStats(native) : null;
    }

    /// <summary>Returns the server's signed result of the latest <see cref="EventType.Decided"/>, for <see cref="Punch.VerifyResult"/>.</summary>
    public byte[] GetSignedResult()
    {
        var buffer = new byte[1 << 16];
        fixed (byte* start = buffer)
        {
            return buffer.AsSpan(0, Results.Check(punch_session_signed_result(Id, start, (uint)buffer.Length))).ToArray();
        }
    }

    internal override void ApplyEvent(in PunchEvent polled)
    {
        if (polled.Type == EventType.Joined)
        {
            Code = polled.GetText();
            Me = polled.Member;
        }
        base.ApplyEvent(polled);
    }
}
