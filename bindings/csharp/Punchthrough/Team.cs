using System.Linq;

namespace Punchthrough;

/// <summary>A team of a session.</summary>
/// <param name="name">The team's name.</param>
/// <param name="maxPlayers">The team's size, or 0 for no limit of its own.</param>
public sealed class Team(string name, int maxPlayers = 0)
{
    internal unsafe Team(punch_team native) : this(Utf8.Decode(native.name), (int)native.max_players)
    {
    }

    /// <summary>The team's name.</summary>
    public string Name { get; } = name;

    /// <summary>The team's size, or 0 for no limit of its own.</summary>
    public int MaxPlayers { get; } = maxPlayers;

    internal static string FormatList(IEnumerable<Team> teams) => Utf8.JoinPairs(teams.Select(team => KeyValuePair.Create(team.Name, team.MaxPlayers)));
}
