namespace Punchthrough;

/// <summary>Maps the native handles of one <see cref="Poller"/> to their objects. It is thread-safe.</summary>
internal sealed unsafe class OperationTable
{
    /// <summary>It is its own lock.</summary>
    private readonly Dictionary<uint, Operation> operationsById = [];

    /// <summary>A native call that stores a new handle in <paramref name="id"/>.</summary>
    public delegate int StartFunction(PinnedStrings strings, uint* id);

    /// <summary>Calls <paramref name="start"/> under the lock, so that no poll finds the handle before its object.</summary>
    public T Start<T>(StartFunction start, Func<uint, T> create) where T : Operation
    {
        using var strings = new PinnedStrings();
        lock (operationsById)
        {
            uint id;
            Results.Check(start(strings, &id));
            return Add(create(id));
        }
    }

    public T Add<T>(T operation) where T : Operation
    {
        lock (operationsById)
        {
            operationsById[operation.Id] = operation;
            return operation;
        }
    }

    public Operation? Find(uint id)
    {
        lock (operationsById)
        {
            return operationsById.GetValueOrDefault(id);
        }
    }

    public void Remove(Operation operation)
    {
        lock (operationsById)
        {
            operationsById.Remove(operation.Id);
        }
    }

    public void MarkAllClosed()
    {
        lock (operationsById)
        {
            new List<Operation>(operationsById.Values).ForEach(operation => operation.MarkClosed());
        }
    }
}
