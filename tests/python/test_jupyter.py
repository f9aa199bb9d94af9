"""Tests notebook_launcher in a real notebook, which nbclient executes in a real kernel."""

import textwrap

import nbformat
import pytest
from nbclient import NotebookClient

CELLS = {
    "set-up": """
        import os, time
        import torch
        from accelerate import Accelerator
        from accel_launch import notebook_launcher

        earlier = Accelerator()  # accelerate's launcher refuses to start after this.
        torch.manual_seed(0)
        inputs = torch.randn(64, 4)
        data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))

        class Net(torch.nn.Linear):
            def __init__(self):
                super().__init__(4, 1)
    """,
    "train": """
        def train(epochs):
            accelerator = Accelerator()
            assert accelerator.num_processes == 2
            model = Net()
            model, optimizer, loader = accelerator.prepare(
                model,
                torch.optim.SGD(model.parameters(), lr=0.2),
                torch.utils.data.DataLoader(data, batch_size=8, shuffle=True),
            )
            for _ in range(epochs):
                for x, y in loader:
                    optimizer.zero_grad()
                    accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
                    optimizer.step()
            print(f"rank {accelerator.process_index} of {accelerator.num_processes}")
            return accelerator.unwrap_model(model)

        first, second = notebook_launcher(train, (10,), num_processes=2)
        assert type(first) is Net and torch.equal(first.weight, second.weight)
        assert torch.allclose(first.weight, torch.ones(1, 4), atol=0.01)
    """,
    "fail": """
        def fail():
            if os.environ["RANK"] == "1":
                earlier.print("from a cell")
            time.sleep(600)

        notebook_launcher(fail, num_processes=2)
    """,
}


@pytest.mark.torch
def test_a_notebook_trains_after_an_accelerator_and_shows_a_failure(kernel):
    cells = [nbformat.v4.new_code_cell(textwrap.dedent(cell)) for cell in CELLS.values()]
    cells[-1].metadata.tags = ["raises-exception"]
    notebook = nbformat.v4.new_notebook(cells=cells)
    environment = {**kernel.environment, "IPYTHONDIR": str(kernel.temporary)}
    NotebookClient(notebook, startup_timeout=150).execute(env=environment)
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}

    printed = "".join(part.text for part in outputs["train"] if part.name == "stdout")
    assert sorted(printed.splitlines()) == ["rank 0 of 2", "rank 1 of 2"]
    error = outputs["fail"][-1]
    assert error.ename == "LaunchError"
    assert "rank 1" in error.evalue and 'earlier.print("from a cell")' in error.evalue
    assert "this Accelerator was made in the notebook" in error.evalue
