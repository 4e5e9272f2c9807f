"""What the simulator cannot show: huge tensors, true concurrency, and other libraries."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from devices.comparing import assert_same, needs_gpu

import backlit
from backlit import cuda, nn
from backlit import distributed as dist

pytestmark = needs_gpu


def test_more_elements_than_32_bits_count():
    if cuda.mem_get_info()[0] < 48 << 30:
        pytest.skip("needs 48 GiB")
    rows, columns = 2**16 + 1, 2**16
    x = backlit.zeros(rows, columns, dtype=backlit.uint8, device="cuda")
    x[-1, -2] = 7
    x += backlit.ones(columns, dtype=backlit.uint8, device="cuda")
    assert x.sum().item() == rows * columns + 7
    assert x.argmax().item() == rows * columns - 2
    assert x.amax(0)[-3:].tolist() == [1, 8, 1] and x.amax(1)[-2:].tolist() == [1, 8]
    assert x.t().contiguous()[-2, -2:].tolist() == [1, 8]
    assert x.view(-1)[backlit.tensor([-2, 2**32], device="cuda")].tolist() == [8, 1]
    del x
    cuda.empty_cache()


def test_threads_train_at_once_on_streams_of_their_own():
    backlit.manual_seed(0)
    starts, x = backlit.randn(8, 256, 256).cuda() / 16, backlit.randn(512, 256).cuda()
    cuda.synchronize()

    def train(start):
        with cuda.stream(cuda.Stream()):
            weight = start.clone().requires_grad_()
            optimizer = backlit.optim.Adam([weight])
            for _ in range(30):
                optimizer.zero_grad()
                ((x @ weight).tanh() - x).square().mean().backward()
                optimizer.step()
            return weight.detach().cpu()

    with ThreadPoolExecutor(len(starts)) as pool:
        together = list(pool.map(train, starts))
    assert all(map(backlit.equal, together, map(train, starts)))


def test_a_million_threads_add_to_three_places():
    index = backlit.arange(3 << 19, device="cuda") % 3
    for dtype in backlit.float32, backlit.int64, backlit.cfloat:
        ones = backlit.ones(len(index), dtype=dtype, device="cuda")
        assert ones.new_zeros(3).index_add(0, index, ones).tolist() == [1 << 19] * 3


def test_memory_is_shared_with_pytorch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ours, theirs = backlit.zeros(2, 4, device="cuda"), torch.zeros(2, 4, device="cuda")
    torch.from_dlpack(ours[1, ::2]).add_(1)
    torch.as_tensor(ours[0, 1:], device="cuda").add_(2)
    backlit.from_dlpack(theirs[1, ::2]).add_(1)
    backlit.as_tensor(theirs[0, 1:]).add_(2)
    assert ours.tolist() == theirs.tolist() == [[0, 2, 2, 2], [1, 0, 1, 0]]


def test_nccl_with_one_rank():
    if not (dist.is_mpi_available() and dist.is_nccl_available()):
        pytest.skip("needs MPI and NCCL")
    dist.init_process_group("nccl", rank=0, world_size=1)
    try:
        for dtype in backlit.float32, backlit.bfloat16, backlit.int64, backlit.cfloat:
            expected = backlit.arange(6).to(dtype)
            x, gathered, part = expected.cuda(), *backlit.zeros(2, 6, dtype=dtype).cuda()
            dist.all_reduce(x)
            dist.broadcast(x, 0)
            dist.all_gather_into_tensor(gathered, x)
            dist.reduce_scatter_tensor(part, gathered)
            assert_same(part, expected)
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1).cuda())
        model(backlit.ones(3, 2, device="cuda")).sum().backward()
        assert model.module.weight.grad.tolist() == [[3, 3]]
    finally:
        dist.destroy_process_group()
