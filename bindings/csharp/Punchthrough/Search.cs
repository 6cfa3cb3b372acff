namespace Punchthrough;

/// <summary>One page of listings, available after <see cref="EventType.Found"/>. Dispose it after reading them.</summary>
public sealed unsafe class Search : Operation
{
    internal Search(Poller owner, uint id) : base(owner, id, EventType.Found)
    {
    }

    /// <summary>The number of listings on all pages.</summary>
    public int TotalCount { get; private set; }

    /// <summary>Returns this page's listings.</summary>
    public IReadOnlyList<Listing> GetListings() => Results.ReadList(index =>
    {
        var native = new punch_listing { size = (uint)sizeof(punch_listing) };
        return Results.CheckFound(punch_search_listing(Id, index, &native)) ? new Listing(native) : null;
    });

    /// <summary>Returns the value of <paramref name="key"/> for the listing at <paramref name="index"/>, or null.</summary>
    public string? GetProperty(int index, string key) => Properties.GetValue(this, Arguments.ToUnsigned(index, nameof(index)), key);

    /// <summary>Returns the sorted property keys of the listing at <paramref name="index"/>.</summary>
    public IReadOnlyList<string> GetPropertyKeys(int index) => Properties.GetKeys(this, Arguments.ToUnsigned(index, nameof(index)));

    internal override void ApplyEvent(in PunchEvent polled)
    {
        if (polled.Type == EventType.Found)
        {
            TotalCount = (int)polled.Value;
        }
        base.ApplyEvent(polled);
    }
}
