namespace Punchthrough;

/// <summary>Selects and sorts the listings of a <see cref="Search"/>.</summary>
public sealed class SearchQuery
{
    /// <summary>The sort order.</summary>
    public SearchOrder Order { get; set; }

    /// <summary>The key for <see cref="SearchOrder.Property"/>.</summary>
    public string? OrderProperty { get; set; }

    /// <summary>A substring of the name, in any case.</summary>
    public string? Name { get; set; }

    /// <summary>Comparisons of properties, such as "map=dust" and "skill&gt;=3".</summary>
    public IList<string> Filters { get; } = [];

    /// <summary>Whether to omit sessions that are full or closed for a round.</summary>
    public bool Joinable { get; set; }

    /// <summary>Whether to reverse the order.</summary>
    public bool Reverse { get; set; }

    /// <summary>The number of listings to skip.</summary>
    public int Offset { get; set; }

    /// <summary>The page size. The default and the maximum are 50.</summary>
    public int Limit { get; set; }

    /// <summary>If set, omits sessions whose <see cref="Listing.Ping"/> is higher or unknown.</summary>
    public TimeSpan MaxPing { get; set; }

    internal unsafe punch_query ToNative(PinnedStrings strings) => new()
    {
        size = (uint)sizeof(punch_query),
        order = (int)Order,
        order_property = strings.Pin(OrderProperty),
        name = strings.Pin(Name),
        filters = strings.Pin(Utf8.JoinLines(Filters)),
        joinable = Joinable ? 1 : 0,
        reverse = Reverse ? 1 : 0,
        offset = Arguments.ToUnsigned(Offset, nameof(Offset)),
        limit = Arguments.ToUnsigned(Limit, nameof(Limit)),
        max_ping_ms = Durations.ToMilliseconds(MaxPing, nameof(MaxPing)),
    };
}
