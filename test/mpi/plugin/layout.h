// The sizes and offsets of what the plugin shares with Open MPI, in a form that C and C++ can both compile.
#pragma once

#define SHARED_LAYOUT                                                                                        \
    sizeof(mca_btl_base_module_t), sizeof(mca_btl_base_descriptor_t),                                        \
        offsetof(mca_btl_base_descriptor_t, des_segments), sizeof(mca_btl_base_receive_descriptor_t),        \
        sizeof(opal_convertor_t), offsetof(opal_convertor_t, bConverted),                                    \
        offsetof(opal_datatype_t, true_lb), offsetof(opal_proc_t, proc_name),                                \
        offsetof(opal_process_info_t, my_local_rank), offsetof(opal_list_t, opal_list_length),               \
        offsetof(mca_base_framework_t, framework_selection), sizeof(mca_mpool_base_module_t)
