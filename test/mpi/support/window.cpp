#include "support/window.hpp"

#include <algorithm>

namespace mpitest {

Window::Window(Kind kind, std::size_t size, MPI_Comm comm)
    : kind_(kind), comm_(comm), own_(size), bytes_(own_.bytes()), bases_(ranks()) {
    MPI_Aint base = 0;
    if (kind == Kind::created) {
        MPI_Win_create(own_.data(), own_.count(), 1, MPI_INFO_NULL, comm, &window_);
    } else if (kind == Kind::allocated) {
        std::byte* memory = nullptr;
        MPI_Win_allocate(own_.count(), 1, MPI_INFO_NULL, comm, static_cast<void*>(&memory), &window_);
        bytes_ = {memory, size};
        std::ranges::fill(bytes_, std::byte{0});
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &window_);
        MPI_Win_attach(window_, own_.data(), own_.count());
        MPI_Get_address(own_.data(), &base);
    }
    MPI_Allgather(&base, 1, MPI_AINT, bases_.data(), 1, MPI_AINT, comm);
}

Window::~Window() {
    MPI_Barrier(comm_);
    if (kind_ == Kind::dynamic) {
        MPI_Win_detach(window_, own_.data());
    }
    MPI_Win_free(&window_);
}

void Window::epoch(Sync sync, const std::function<void()>& operations) const {
    MPI_Barrier(MPI_COMM_WORLD);
    if (sync == Sync::fence) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window_);
        operations();
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window_);
    } else if (sync == Sync::start_and_post) {
        with_partner_alone(operations);
    } else if (sync == Sync::lock_all) {
        MPI_Win_lock_all(0, window_);
        operations();
        MPI_Win_unlock_all(window_);
    } else {
        MPI_Win_lock(sync == Sync::shared_lock ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, partner(), 0, window_);
        operations();
        MPI_Win_unlock(partner(), window_);
    }
    // The two active modes promise the target its data without this.
    if (sync != Sync::fence && sync != Sync::start_and_post) {
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

void Window::put(Bytes bytes, MPI_Aint offset) const {
    const int count = static_cast<int>(bytes.size());
    MPI_Put(bytes.data(), count, MPI_BYTE, partner(), at(partner(), offset), count, MPI_BYTE, window_);
}

void Window::get(Bytes bytes, MPI_Aint offset) const {
    const int count = static_cast<int>(bytes.size());
    MPI_Get(bytes.data(), count, MPI_BYTE, partner(), at(partner(), offset), count, MPI_BYTE, window_);
}

void Window::with_partner_alone(const std::function<void()>& operations) const {
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group other = MPI_GROUP_NULL;
    const int member = partner();
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &other);
    MPI_Win_post(other, 0, window_);
    MPI_Win_start(other, 0, window_);
    operations();
    MPI_Win_complete(window_);
    MPI_Win_wait(window_);
    MPI_Group_free(&other);
    MPI_Group_free(&world);
}

} // namespace mpitest
