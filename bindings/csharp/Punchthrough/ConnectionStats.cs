namespace Punchthrough;

/// <summary>A snapshot of a connection's path and counters.</summary>
public sealed class ConnectionStats
{
    internal unsafe ConnectionStats(punch_stats native)
    {
        Path = (PathKind)native.path;
        RoundTripTime = Durations.FromMicroseconds(native.rtt_us);
        Jitter = Durations.FromMicroseconds(native.jitter_us);
        Loss = native.loss;
        BytesSent = (long)native.bytes_sent;
        BytesReceived = (long)native.bytes_received;
        BytesQueued = (long)native.bytes_queued;
        UnreliableDropped = (long)native.unreliable_dropped;
        Reason = Utf8.Decode(native.reason);
        ReasonCode = (PathReason)native.reason_code;
        MaxPacketSize = (int)native.max_packet_size;
    }

    /// <summary>The current path.</summary>
    public PathKind Path { get; }

    /// <summary>The round-trip time.</summary>
    public TimeSpan RoundTripTime { get; }

    /// <summary>The mean deviation of the round-trip time.</summary>
    public TimeSpan Jitter { get; }

    /// <summary>The fraction of recent packets that were lost, from 0 to 1.</summary>
    public float Loss { get; }

    /// <summary>The bytes sent.</summary>
    public long BytesSent { get; }

    /// <summary>The bytes received.</summary>
    public long BytesReceived { get; }

    /// <summary>The bytes not yet sent or, if reliable, acknowledged.</summary>
    public long BytesQueued { get; }

    /// <summary>The messages dropped for being sent too fast or read too slowly.</summary>
    public long UnreliableDropped { get; }

    /// <summary>Why the connection has its path, as text for a player.</summary>
    public string Reason { get; }

    /// <summary>Why the connection has its path.</summary>
    public PathReason ReasonCode { get; }

    /// <summary>The path's limit on a packet, in bytes.</summary>
    public int MaxPacketSize { get; }
}
