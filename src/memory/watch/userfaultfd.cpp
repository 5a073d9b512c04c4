#include "memory/watch/userfaultfd.hpp"

#include "common/os.hpp"
#include "ibring/error.hpp"
#include "memory/pool/anonymous_pages.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <system_error>
#include <thread>

namespace ibring {
namespace {

// What headers older than Linux 5.13 lack. The build must not depend on them, as the kernel may be newer.
constexpr int user_mode_only = 1;
constexpr std::uint64_t write_protect_mode = 2;
constexpr std::uint64_t wake_nobody = 1;
struct ContinueRequest {
    uffdio_range range;
    std::uint64_t mode = 0;
    std::int64_t mapped = 0;
};
constexpr unsigned long continue_request = _IOWR(UFFDIO, 0x07, ContinueRequest);

Error unavailable(const std::string& cause, const std::string& cure) {
    return {
        "", cause,
        cure + ", or set btl_ibring_cache=hooks to rely on Open MPI's memory hooks, which miss some changes"};
}

Error failed(const std::string& call, int code) {
    return unavailable(call + " failed (" + std::generic_category().message(code) + ")",
                       "use Linux 5.15 or later (6.10 on Arm), and allow userfaultfd in a container's "
                       "seccomp profile");
}

Error no_thread() {
    return unavailable("no thread could be started for userfaultfd", "raise ulimit -u");
}

int open_userfaultfd() {
    // Giving up faults in kernel mode, which we never see anyway, makes this legal for ordinary users.
    const long number = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | user_mode_only);
    if (number < 0) {
        throw failed("the userfaultfd system call", errno);
    }
    return static_cast<int>(number);
}

} // namespace

Userfaultfd::Userfaultfd(ChangeQueue& queue)
    : queue_(queue), events_(open_userfaultfd()), stop_(eventfd(0, EFD_CLOEXEC)) {
    if (stop_.get() < 0) {
        throw failed("eventfd", errno);
    }
    // Without the fork event, a child's mappings are not enrolled, so a child never waits for us.
    uffdio_api api{.api = UFFD_API,
                   .features =
                       UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
    if (ioctl(events_.get(), UFFDIO_API, &api) != 0) {
        throw failed("asking userfaultfd for unmap events", errno);
    }
    check_kernel();
    check_overlapping_events();
    start_reader();
}

Userfaultfd::~Userfaultfd() {
    if (!in_forked_child()) {
        eventfd_write(stop_.get(), 1);
        pthread_join(reader_, nullptr);
    }
}

/// `state_of` rests on which error the kernel gives, so see it tell the cases apart.
void Userfaultfd::check_kernel() const {
    const AnonymousPages scratch = map_pages(2 * page_size());
    const AddressRange both = AddressRange::of(scratch.get(), 2 * page_size());
    const AddressRange first = AddressRange::of(scratch.get(), page_size());
    if (!scratch || !enrol(first)) {
        throw failed("userfaultfd's write-protect mode", errno);
    }
    const bool exact = state_of(first) == State::enrolled && state_of(both) == State::unknown;
    release(first);
    if (!exact || state_of(first) != State::unknown) {
        throw failed("asking userfaultfd what it watches", EOPNOTSUPP);
    }
}

/// Before Linux 5.15, reading one event made the kernel deny that others were on their way, and `state_of`
/// could vouch for pages that had gone. Vendors backport, so the version does not tell. Moving a mapping
/// sends two events, one after the other: see the kernel own up to each.
void Userfaultfd::check_overlapping_events() const {
    const std::size_t page = page_size();
    AnonymousPages source = map_pages(page);
    const AnonymousPages target = map_pages(page);
    const AddressRange from = AddressRange::of(source.get(), page);
    if (!source || !target || !enrol(from)) {
        throw failed("userfaultfd's write-protect mode", errno);
    }
    const auto move = [&] {
        if (syscall(SYS_mremap, source.get(), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, target.get()) !=
            -1) {
            [[maybe_unused]] const std::byte* const gone = source.release();
        }
        eventfd_write(stop_.get(), 1);
    };
    std::size_t owned_up = 0;
    try {
        const SignalsBlocked blocked;
        const std::jthread mover(move);
        std::array<pollfd, 2> waits{{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
        while (waits[1].revents == 0) {
            if (poll(waits.data(), waits.size(), -1) > 0 && waits[0].revents != 0) {
                const bool changing = state_of(from) == State::changing;
                uffd_msg message{};
                owned_up += read(events_.get(), &message, sizeof message) > 0 && changing ? 1 : 0;
            }
        }
    } catch (const std::system_error&) {
        release(from);
        throw no_thread();
    }
    eventfd_t done = 0;
    eventfd_read(stop_.get(), &done);
    release(source ? from : AddressRange::of(target.get(), page));
    if (owned_up < 2) {
        throw unavailable("this kernel's userfaultfd can hide one change of pages behind another",
                          "use Linux 5.15 or later");
    }
}

bool Userfaultfd::enrol(AddressRange mapping) const {
    uffdio_register request{.range = {mapping.begin, mapping.size()}, .mode = write_protect_mode};
    return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

void Userfaultfd::release(AddressRange mapping) const {
    // Many kernels let anyone unregister anyone's mapping, but none lets us enrol another's.
    if (enrol(mapping)) {
        uffdio_range range{mapping.begin, mapping.size()};
        ioctl(events_.get(), UFFDIO_UNREGISTER, &range);
    }
}

Userfaultfd::State Userfaultfd::state_of(AddressRange pages) const {
    // This request is for shared memory, and does nothing here. The kernel refuses it first for a change
    // in progress, then for a range that is not within one enrolled mapping, and last for being anonymous.
    ContinueRequest request{.range = {pages.begin, pages.size()}, .mode = wake_nobody};
    if (ioctl(events_.get(), continue_request, &request) == 0) {
        return State::unknown;
    }
    if (errno == EAGAIN) {
        return State::changing;
    }
    return errno == EINVAL ? State::enrolled : State::unknown;
}

void Userfaultfd::await_reader() const {
    const std::uint32_t phase = reader_phase_;
    while (phase % 2 == 1 && reader_phase_ == phase) {
        std::this_thread::yield();
    }
}

void Userfaultfd::start_reader() {
    // A signal handler on the reader could unmap memory, and would then wait for itself.
    const SignalsBlocked blocked;
    const auto run = [](void* self) -> void* {
        static_cast<Userfaultfd*>(self)->read_events();
        return nullptr;
    };
    if (pthread_create(&reader_, nullptr, run, this) != 0) {
        throw no_thread();
    }
    pthread_setname_np(reader_, "ibring-watch");
    // A thread's start may allocate, and so may the first call of `syscall`. Let both pass.
    await_reader();
}

// Any lock in the process may be held by a thread that waits for this one. So it calls nothing but
// `syscall`: a profiler's `read` or `poll` might allocate.
void Userfaultfd::read_events() {
    std::array<pollfd, 2> waits{{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    while (true) {
        read_batch();
        ++reader_phase_;
        if (waits[1].revents != 0) {
            return;
        }
        syscall(SYS_ppoll, waits.data(), waits.size(), nullptr, nullptr, 0);
        // Reading an event wakes its thread, so the phase must be odd before that.
        ++reader_phase_;
    }
}

void Userfaultfd::read_batch() {
    std::array<uffd_msg, 16> messages{};
    const long bytes = syscall(SYS_read, events_.get(), messages.data(), sizeof messages);
    for (long i = 0; i < bytes / static_cast<long>(sizeof(uffd_msg)); ++i) {
        const uffd_msg& message = messages[static_cast<std::size_t>(i)];
        if (message.event == UFFD_EVENT_REMAP) {
            const auto& move = message.arg.remap;
            queue_.push({{move.from, move.from + move.len}});
            queue_.push({{move.to, move.to + move.len}});
        } else {
            queue_.push(
                {{message.arg.remove.start, message.arg.remove.end}, message.event == UFFD_EVENT_UNMAP});
        }
    }
}

} // namespace ibring
