namespace Punchthrough;

/// <summary>
/// The members, teams, properties and settings of a <see cref="Session"/>. A change throws <see cref="PunchException"/>
/// if the rules forbid it. Otherwise it takes effect when its event arrives, or is followed by
/// <see cref="EventType.Rejected"/>. A null or empty value removes a property, a team or a password.
/// </summary>
public sealed unsafe class Lobby
{
    private readonly Session session;

    internal Lobby(Session session) => this.session = session;

    private delegate int IdGetter(uint* ids, uint capacity);

    /// <summary>Returns the current settings and state.</summary>
    public SessionInfo GetInfo()
    {
        var native = new punch_info { size = (uint)sizeof(punch_info) };
        Results.Check(punch_session_info(session.Id, &native));
        return new SessionInfo(native);
    }

    /// <summary>Returns the IDs of all members, in the order that they joined.</summary>
    public IReadOnlyList<uint> GetMemberIds() => ReadIds((ids, capacity) => punch_session_members(session.Id, ids, capacity));

    /// <summary>Returns the IDs of the members that are next to host.</summary>
    public IReadOnlyList<uint> GetStandbyIds() => ReadIds((ids, capacity) => punch_session_heirs(session.Id, ids, capacity));

    /// <summary>Returns the member with <paramref name="id"/>, or null. During a member's event it is as of that event, even if it has left.</summary>
    public Member? GetMember(uint id)
    {
        var native = new punch_member { size = (uint)sizeof(punch_member) };
        return Results.CheckFound(punch_session_member(session.Id, id, &native)) ? new Member(native) : null;
    }

    /// <summary>Returns the players at the start of the latest round, with only their IDs, keys, teams and subjects.</summary>
    public IReadOnlyList<Member> GetRoster() => Results.ReadList(index =>
    {
        var native = new punch_member { size = (uint)sizeof(punch_member) };
        return Results.CheckFound(punch_session_roster(session.Id, index, &native)) ? new Member(native) : null;
    });

    /// <summary>Returns the teams.</summary>
    public IReadOnlyList<Team> GetTeams() => Results.ReadList(index =>
    {
        var native = new punch_team { size = (uint)sizeof(punch_team) };
        return Results.CheckFound(punch_session_team(session.Id, index, &native)) ? new Team(native) : null;
    });

    /// <summary>Returns the keys of the banned players.</summary>
    public IReadOnlyList<string> GetBannedKeys() => Results.ReadList(index =>
        Utf8.ReadOptional(Limits.KeySize, (buffer, capacity) => punch_session_banned(session.Id, index, buffer, capacity)));

    /// <summary>Returns the value of <paramref name="key"/> for <paramref name="member"/>, or for the session if that is 0. It is null if unset.</summary>
    public string? GetProperty(string key, uint member = 0) => Properties.GetValue(session, member, key);

    /// <summary>Returns the sorted property keys of <paramref name="member"/>, or of the session if that is 0.</summary>
    public IReadOnlyList<string> GetPropertyKeys(uint member = 0) => Properties.GetKeys(session, member);

    /// <summary>Sets whether this player is ready for a round.</summary>
    public void SetReady(bool isReady) => Results.Check(punch_session_set_ready(session.Id, isReady ? 1 : 0));

    /// <summary>Moves this player to <paramref name="team"/>.</summary>
    public void SetTeam(string? team) => Results.Check(punch_session_set_team(session.Id, Utf8.Encode(team)));

    /// <summary>Sets a property of this player.</summary>
    public void SetPlayerProperty(string key, string? value) =>
        Results.Check(punch_session_set_player_property(session.Id, Utf8.Encode(key), Utf8.Encode(value)));

    /// <summary>Sets this player's fitness to host.</summary>
    public void SetScore(long score) => Results.Check(punch_session_set_score(session.Id, score));

    /// <summary>Reports that this player has loaded the round.</summary>
    public void SetLoaded() => Results.Check(punch_session_set_loaded(session.Id));

    /// <summary>Votes once on the latest round's <paramref name="outcome"/>. <see cref="EventType.Decided"/> follows.</summary>
    public void ReportOutcome(string outcome) => Results.Check(punch_session_report_outcome(session.Id, Utf8.Encode(outcome)));

    /// <summary>Starts a round. Host or owner only.</summary>
    public void StartRound() => Results.Check(punch_session_start(session.Id));

    /// <summary>Ends the round. Host or owner only.</summary>
    public void ReturnToLobby() => Results.Check(punch_session_back_to_lobby(session.Id));

    /// <summary>Renames the session. Host or owner only.</summary>
    public void SetName(string? name) => Results.Check(punch_session_set_name(session.Id, Utf8.Encode(name)));

    /// <summary>Sets a property of the session. Host or owner only.</summary>
    public void SetProperty(string key, string? value) =>
        Results.Check(punch_session_set_property(session.Id, Utf8.Encode(key), Utf8.Encode(value)));

    /// <summary>Sets whether searches list the session. Owner only.</summary>
    public void SetPublic(bool isPublic) => Results.Check(punch_session_set_public(session.Id, isPublic ? 1 : 0));

    /// <summary>Sets the password. Owner only.</summary>
    public void SetPassword(string? password) => Results.Check(punch_session_set_password(session.Id, Utf8.Encode(password)));

    /// <summary>Sets the number of slots. Owner only.</summary>
    public void SetMaxPlayers(int maxPlayers) =>
        Results.Check(punch_session_set_max_players(session.Id, Arguments.ToUnsigned(maxPlayers, nameof(maxPlayers))));

    /// <summary>Sets whether players can join during a round. Host or owner only.</summary>
    public void SetLateJoins(bool isAllowed) => Results.Check(punch_session_set_late_joins(session.Id, isAllowed ? 1 : 0));

    /// <summary>Sets whether only the host and the owner can change teams. Host or owner only.</summary>
    public void SetTeamsLocked(bool isLocked) => Results.Check(punch_session_lock_teams(session.Id, isLocked ? 1 : 0));

    /// <summary>Moves <paramref name="member"/> to <paramref name="team"/>. Host or owner only.</summary>
    public void MoveToTeam(uint member, string? team) =>
        Results.Check(punch_session_move_to_team(session.Id, member, Utf8.Encode(team)));

    /// <summary>Removes <paramref name="member"/>, who receives <paramref name="reason"/>. Owner only.</summary>
    public void Kick(uint member, string? reason = null) => Results.Check(punch_session_kick(session.Id, member, Utf8.Encode(reason)));

    /// <summary>Like <see cref="Kick"/>, but the member cannot rejoin. Owner only.</summary>
    public void Ban(uint member, string? reason = null) => Results.Check(punch_session_ban(session.Id, member, Utf8.Encode(reason)));

    /// <summary>Removes the ban of <paramref name="key"/>. Owner only.</summary>
    public void Unban(string key) => Results.Check(punch_session_unban(session.Id, Utf8.Encode(key)));

    /// <summary>Makes <paramref name="member"/> the owner. <see cref="EventType.OwnerChanged"/> follows. Owner only.</summary>
    public void TransferOwnership(uint member) => Results.Check(punch_session_transfer_ownership(session.Id, member));

    /// <summary>Makes <paramref name="member"/> the host. Host or owner only.</summary>
    public void HandOver(uint member) => Results.Check(punch_session_hand_over(session.Id, member));

    /// <summary>Ends the session for every member, who receives <paramref name="reason"/>. Host or owner only.</summary>
    public void EndSession(string? reason = null) => Results.Check(punch_session_end(session.Id, Utf8.Encode(reason)));

    private static uint[] ReadIds(IdGetter getIds)
    {
        var ids = stackalloc uint[Limits.MaxMembers];
        return new Span<uint>(ids, Results.Check(getIds(ids, Limits.MaxMembers))).ToArray();
    }
}
